"""The sampling loop of `generate` and of `ImageGenerator.generate`."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch

from surgsynth.core.types import Boxes, SyntheticOrigin
from surgsynth.data.transforms import tensor_to_images
from surgsynth.errors import ParameterError, TrainingError, format_items
from surgsynth.io.file_index import normalize_name
from surgsynth.metrics.near_duplicates import CopyFinder, compute_descriptors
from surgsynth.models.model import Model
from surgsynth.models.spec import ModelSpec
from surgsynth.synthesis.box_layouts import read_layouts
from surgsynth.synthesis.network import Condition, GeneratorNetwork
from surgsynth.synthesis.results import GeneratedImage
from surgsynth.synthesis.seeds import resolve_frame_seeds
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger
from surgsynth.utils.progress import track_progress
from surgsynth.utils.seeds import MAX_FRAME_COUNT

logger = get_logger(__name__)

DEFAULT_COUNT = 100
MAX_TRUNCATION = 2
MAX_ATTEMPTS = 8
"""The maximum number of samples for each requested frame."""


class Sampler:
    """Validates a request for frames, and generates them. See `ImageGenerator.generate`."""

    def __init__(
        self,
        model: Model[GeneratorNetwork],
        count: int | None,
        seed: int,
        seeds: Sequence[int] | str | None,
        category: str | None,
        layouts: PathLike | None,
        truncation: float,
    ) -> None:
        if not 0 <= truncation <= MAX_TRUNCATION:
            raise ParameterError(
                f"`truncation` must be from 0 to {MAX_TRUNCATION}, not {truncation}."
            )
        self._model = model
        self._truncation = truncation
        self._layouts = [] if layouts is None else _read_requested_layouts(model.spec, layouts)
        self._seeds = resolve_frame_seeds(count, seed, seeds, len(self._layouts) or DEFAULT_COUNT)
        self._has_explicit_seeds = seeds is not None
        self._class_id = None if category is None else _find_class_id(model.spec, category)

    def map_samples[Output](
        self, function: Callable[[GeneratedImage], Output], finder: CopyFinder | None
    ) -> tuple[list[Output], int]:
        """Stream each sample that is not a near copy through `function`, in worker threads.

        Under torchrun, each process generates one shard. Returns the outputs of all processes, in
        ascending order of seed or in the order of `seeds`, and the number of rejected copies.
        """
        runtime = self._model.runtime
        rejected_seeds: list[int] = []
        with torch.inference_mode(), runtime.autocast():
            samples = self._iter_accepted_samples(finder, rejected_seeds)
            pairs = list(map_with_prefetch(lambda sample: (sample.seed, function(sample)), samples))
        outputs = dict(runtime.all_gather(pairs))
        rejected_count = len(runtime.all_gather(rejected_seeds))
        self._check_accepted_count(len(outputs), rejected_count)
        seeds = list(outputs) if self._has_explicit_seeds else sorted(outputs)
        return [outputs[seed] for seed in seeds], rejected_count

    def _iter_accepted_samples(
        self, finder: CopyFinder | None, rejected_seeds: list[int]
    ) -> Iterator[GeneratedImage]:
        # A replacement's seed is a multiple of the layout count higher, so it has the same layout.
        stride = len(self._seeds) + -len(self._seeds) % (len(self._layouts) or 1)
        max_attempts = min(MAX_ATTEMPTS, MAX_FRAME_COUNT // stride or 1)
        seeds = self._model.runtime.get_shard(self._seeds)
        for _ in range(1 if self._has_explicit_seeds else max_attempts):
            previous_count = len(rejected_seeds)
            samples = self._iter_samples(seeds, copy_checked=finder is not None)
            for sample, is_copy in map_with_prefetch(partial(_check_for_copy, finder), samples):
                if is_copy:
                    rejected_seeds.append(sample.seed)
                else:
                    yield sample
            seeds = [seed + stride for seed in rejected_seeds[previous_count:]]

    def _iter_samples(self, seeds: Sequence[int], copy_checked: bool) -> Iterator[GeneratedImage]:
        header = self._model.header
        class_names = list(header.spec.classes)
        conditions = list(map(self._sample_condition, seeds))
        batches = self._model.network.generate_batches(seeds, conditions, self._truncation)
        images = (image for batch in batches for image in tensor_to_images(batch))
        tracked_images = track_progress(images, "Generating", len(seeds))
        for image, seed, condition in zip(tracked_images, seeds, conditions, strict=True):
            yield GeneratedImage(
                image,
                SyntheticOrigin(header.digest, seed, self._truncation, copy_checked=copy_checked),
                class_names[condition.class_id] if class_names else None,
                condition.layout if header.spec.box_classes else None,
            )

    def _sample_condition(self, seed: int) -> Condition:
        """The condition depends only on `seed`, so that `seeds` reproduces a frame."""
        network = self._model.network
        class_id = network.sample_class(seed) if self._class_id is None else self._class_id
        if self._layouts:
            return Condition(class_id, self._layouts[seed % MAX_FRAME_COUNT % len(self._layouts)])
        return Condition(class_id, network.sample_layout(seed))

    def _check_accepted_count(self, accepted_count: int, rejected_count: int) -> None:
        frame_count = len(set(self._model.header.training_digests))
        hint = (
            f"The model may have memorized its {frame_count} training frames. Add training data, "
            "or reduce `steps` or `minutes`."
        )
        if not accepted_count:
            raise TrainingError(
                f"All {rejected_count} samples were near copies of training frames, and were "
                f"withheld. {hint} `keep_copies=True` keeps them, as patient data."
            )
        if accepted_count < len(self._seeds):
            logger.warning(
                f"Only {accepted_count} of {len(self._seeds)} frames were generated, after "
                f"{rejected_count} near copies were withheld. {hint}"
            )


def _check_for_copy(
    finder: CopyFinder | None, sample: GeneratedImage
) -> tuple[GeneratedImage, bool]:
    if finder is None:
        return sample, False
    return sample, finder.is_copy(finder.find_nearest(compute_descriptors(sample.image)))


def _read_requested_layouts(spec: ModelSpec, path: PathLike) -> list[Boxes]:
    if not spec.box_classes:
        raise ParameterError(
            "This model has no box conditioning. Omit `layouts`, or train with `condition='boxes'`."
        )
    if not isinstance(path, str | os.PathLike):
        raise ParameterError(f"`layouts` must be a directory path, not {type(path).__name__}.")
    return read_layouts(path, spec.box_classes, spec.size)


def _find_class_id(spec: ModelSpec, category: str) -> int:
    names = list(spec.classes)
    if not names:
        raise ParameterError(
            "This model has no class conditioning. Omit `category`, or train with "
            "`condition='class'`."
        )
    if category in names:
        return names.index(category)
    for class_id, name in enumerate(names):
        if normalize_name(name) == normalize_name(str(category)):
            return class_id
    raise ParameterError(f"`category` must be one of {format_items(names)}, not {category!r}.")
