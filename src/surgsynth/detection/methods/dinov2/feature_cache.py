"""A sliding window of augmented views, with their features."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surgsynth.detection.augmentation import Sample
from surgsynth.detection.data import Batch
from surgsynth.utils.seeds import mix_seeds

CHUNK_SIZE = 4
"""The number of views that are created and encoded together."""
MAX_WINDOW_BYTES = 768 * 2**20


class _View(NamedTuple):
    features: Tensor
    boxes_xyxy: np.ndarray
    class_ids: np.ndarray


class FeatureCache:
    """Each view is a function of its index, so a resumed run recomputes exactly the same ones."""

    def __init__(
        self,
        create_samples: Callable[[int], list[Sample]],
        encode_samples: Callable[[list[Sample]], Tensor],
        view_bytes: int,
        seed: int,
    ) -> None:
        self._create_samples = create_samples
        self._encode_samples = encode_samples
        self._window_size = max(1, MAX_WINDOW_BYTES // view_bytes)
        self._seed = seed
        self._chunks: dict[int, list[_View]] = {}

    def sample_views(self, count: int, stop_index: int) -> Batch:
        """Return `count` random views of those before `stop_index`, with features as `images`."""
        window_size = min(stop_index, max(count, self._window_size))
        start_index = stop_index - window_size
        self._chunks = {
            index: chunk
            for index, chunk in self._chunks.items()
            if index >= start_index // CHUNK_SIZE
        }
        indices = start_index + torch.randperm(window_size)[:count]
        views = [self._get_view(index) for index in indices.tolist()]
        features = torch.stack([view.features.float() for view in views])
        boxes = [view.boxes_xyxy for view in views]
        return Batch.from_arrays(features, boxes, [view.class_ids for view in views])

    def _get_view(self, index: int) -> _View:
        chunk_index, offset = divmod(index, CHUNK_SIZE)
        if chunk_index not in self._chunks:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(mix_seeds(self._seed, chunk_index))
                samples = self._create_samples(CHUNK_SIZE)
            features = self._encode_samples(samples).half()
            self._chunks[chunk_index] = [
                _View(tokens, *sample[1:]) for tokens, sample in zip(features, samples, strict=True)
            ]
        return self._chunks[chunk_index][offset]
