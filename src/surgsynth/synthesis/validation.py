"""Validation of a generator during training: realism, diversity and memorization."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.data.transforms import images_to_tensor, tensor_to_images
from surgsynth.io.images import make_image_grid
from surgsynth.metrics.distribution_distances import compute_frechet_distance
from surgsynth.metrics.nearest_neighbors import compute_nearest_distances
from surgsynth.synthesis.data import TrainingData
from surgsynth.synthesis.network import Condition, GeneratorNetwork
from surgsynth.training.method import ValidationResult
from surgsynth.utils.sequences import subsample_evenly

SAMPLE_COUNT = 64
PREVIEW_COUNT = 32
MIN_SAMPLES_PER_CLASS = 20
"""Fewer samples can all come from one mode by chance, and resemble mode collapse."""
MAX_TRAINING_FRAMES = 5000
TARGET_NOVELTY = 0.9
"""Novelty is the samples' distance to the training frames, relative to those frames' spacing."""


class Validator:
    def __init__(
        self, data: TrainingData, extract_features: Callable[[Tensor], Tensor], device: torch.device
    ) -> None:
        """`extract_features` maps frames to [n, channels, rows, columns]. It must not be DINOv2."""
        self._extract_features = extract_features
        batches = data.frames.iter_batches(16, MAX_TRAINING_FRAMES)
        self._thumbnails = torch.cat(
            [_create_thumbnails(images_to_tensor(batch, device)) for batch in batches]
        )
        self._classes = data.classes[subsample_evenly(range(len(data.frames)), MAX_TRAINING_FRAMES)]
        queries = self._thumbnails[subsample_evenly(range(len(self._thumbnails)), 2 * SAMPLE_COUNT)]
        distances = compute_nearest_distances(queries, self._thumbnails, rank=2)
        self._spacing = distances.median().clamp_min(1e-3)
        self._real_features = [
            self._extract_patch_features(images_to_tensor(batch, device))
            for batch in data.validation.iter_batches(16, 2 * SAMPLE_COUNT)
        ]

    def __call__(self, network: GeneratorNetwork) -> ValidationResult:
        # Stratified by class, so that the proportions match the training set's.
        indices = torch.arange(SAMPLE_COUNT) * len(self._classes) // SAMPLE_COUNT
        classes = self._classes.sort().values[indices]
        images = []
        thumbnail_batches = []
        features = []
        for frames in _generate_batches(network, classes, first_seed=0):
            images += tensor_to_images(frames)
            thumbnail_batches.append(_create_thumbnails(frames))
            if self._real_features:
                features.append(self._extract_patch_features(frames))

        thumbnails = torch.cat(thumbnail_batches)
        distances = compute_nearest_distances(thumbnails, self._thumbnails)
        novelty = float(distances.median() / self._spacing)
        diversity = self._compute_diversity(network, thumbnails, classes)
        score = None
        if self._real_features:
            score = compute_frechet_distance(torch.cat(features), torch.cat(self._real_features))
            score *= 1 + 8 * max(0, TARGET_NOVELTY - novelty)  # otherwise copies would score best
        preview = make_image_grid(images[:: SAMPLE_COUNT // PREVIEW_COUNT], column_count=8)
        return ValidationResult(preview, score, {"novelty": novelty, "diversity": diversity})

    def _extract_patch_features(self, frames: Tensor) -> Tensor:
        """Return one vector per patch, so that twenty validation frames give a stable score."""
        return self._extract_features(frames).float().movedim(1, -1).flatten(0, 2).cpu()

    def _compute_diversity(
        self, network: GeneratorNetwork, thumbnails: Tensor, classes: Tensor
    ) -> float:
        """Return the lowest ratio, over classes, of the samples' pixel std to the real frames'."""
        ratios = []
        for class_id in classes.unique():
            fake = thumbnails[classes == class_id]
            real = self._thumbnails[self._classes == class_id]
            if min(len(fake), len(real)) > 3:
                extra_classes = class_id.repeat(max(0, MIN_SAMPLES_PER_CLASS - len(fake)))
                extra_batches = _generate_batches(network, extra_classes, SAMPLE_COUNT)
                fake = torch.cat([fake, *map(_create_thumbnails, extra_batches)])
                ratios.append(float(fake.std(0).mean()) / max(float(real.std(0).mean()), 1e-3))
        return min(ratios, default=1.0)


def _generate_batches(
    network: GeneratorNetwork, classes: Tensor, first_seed: int
) -> Iterator[Tensor]:
    seeds = range(first_seed, first_seed + len(classes))
    conditions = list(map(Condition, classes.tolist(), map(network.sample_layout, seeds)))
    return (batch.float().clamp(-1, 1) for batch in network.generate_batches(seeds, conditions))


def _create_thumbnails(frames: Tensor) -> Tensor:
    """Return grayscale frames that are about 64 pixels long."""
    factor = max(1, min(max(frames.shape[2:]) // 64, *frames.shape[2:]))
    return F.avg_pool2d(frames.mean(1, keepdim=True), factor)[:, 0].cpu()
