"""Labelled frames at the input size, and the batches that are sampled from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from surgsynth.core.size import Size
from surgsynth.core.types import Box, Boxes, Frame
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.data.transforms import images_to_tensor
from surgsynth.detection.augmentation import IGNORED_CLASS, Sample, augment_sample
from surgsynth.detection.box_ops import convert_to_center_wh
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.letterbox import letterbox_boxes, letterbox_image
from surgsynth.models.spec import ModelSpec

PADDING_CLASS = -1


class SampleSource(Protocol):
    def choose_samples(self, count: int) -> list[Sample]: ...


class SampleSet:
    """Letterboxed images, each with its labels followed by its ignored regions."""

    def __init__(self, frames: Sequence[Frame], spec: ModelSpec, spill_directory: Path) -> None:
        self._frames = frames
        self._size = spec.size
        self._images = TensorCache.from_frames(frames, spec.size, spill_directory, letterbox_image)
        labels = [
            encode_boxes(frame.boxes or (), frame.ignored_boxes, frame.size, spec)
            for frame in frames
        ]
        self.boxes_xyxy = [boxes for boxes, _ in labels]
        self.class_ids = [class_ids for _, class_ids in labels]

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> Sample:
        image = self._images.get_batch([index])[0].numpy()
        return Sample(image, self.boxes_xyxy[index], self.class_ids[index])

    def get_boxes(self, index: int) -> tuple[list[Box], list[Box]]:
        """Return a frame's labels and its ignored regions, as fractions of the input size."""
        frame = self._frames[index]
        labels = frame.boxes or ()
        fractions = (self.boxes_xyxy[index] / (2 * self._size)).tolist()
        boxes = [
            Box(box.name, *coordinates)
            for box, coordinates in zip((*labels, *frame.ignored_boxes), fractions, strict=True)
        ]
        return boxes[: len(labels)], boxes[len(labels) :]

    def choose_samples(self, count: int) -> list[Sample]:
        """Choose `count` at random, without replacement if the set is large enough."""
        indices = torch.randperm(max(len(self), count))[:count] % max(1, len(self))
        return [self[index] for index in indices.tolist()]


class Batch(NamedTuple):
    """Augmented training images and their labels, padded to a common number of boxes.

    Attributes:
        images: [batch, 3, height, width], in [-1, 1].
        boxes_xyxy: [batch, boxes, 4], in pixels.
        class_ids: [batch, boxes]. Padding and ignored regions have negative ids.
    """

    images: Tensor
    boxes_xyxy: Tensor
    class_ids: Tensor

    @classmethod
    def from_arrays(
        cls, images: Tensor, boxes_xyxy: Sequence[np.ndarray], class_ids: Sequence[np.ndarray]
    ) -> "Batch":
        """Pad each image's labels, and move them to the device of `images`."""
        shape = len(images), max(1, *map(len, class_ids))
        padded_boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (*shape, 1))
        padded_ids = np.full(shape, PADDING_CLASS)
        for index, (boxes, ids) in enumerate(zip(boxes_xyxy, class_ids, strict=True)):
            padded_boxes[index, : len(ids)] = boxes
            padded_ids[index, : len(ids)] = ids
        tensors = (
            torch.from_numpy(array).to(images.device) for array in (padded_boxes, padded_ids)
        )
        return cls(images, *tensors)

    @property
    def is_object(self) -> Tensor:
        """[batch, boxes]: whether each box is a label, and not padding or an ignored region."""
        return self.class_ids >= 0

    def compute_ignore_mask(self, cell_centers: Tensor, stride: int) -> Tensor:
        """Return [batch, cells]: whether each of [cells, 2] cells overlaps an ignored region."""
        centers, box_wh = convert_to_center_wh(self.boxes_xyxy[:, None])
        overlaps = ((cell_centers[:, None] - centers).abs() < (box_wh + stride) / 2).all(-1)
        return (overlaps & (self.class_ids == IGNORED_CLASS)[:, None]).any(-1)


@dataclass(frozen=True)
class TrainingData:
    real: SampleSet
    synthetic: SampleSource | None
    validation: SampleSet
    pseudo_labelled: SampleSet | None = None
    is_symmetric: bool = False
    """Whether every class is the same in a mirrored image."""

    def sample_batch(self, config: DetectionConfig, progress: float, device: torch.device) -> Batch:
        samples = self.create_samples(config.batch, config, progress)
        _, boxes, class_ids = zip(*samples, strict=True)
        return Batch.from_arrays(stack_images(samples, device), boxes, class_ids)

    def create_samples(self, count: int, config: DetectionConfig, progress: float) -> list[Sample]:
        """Return `count` augmented samples, in the proportions that `config` sets at `progress`."""
        synthetic_fraction = config.get_synthetic_fraction(progress) if self.synthetic else 0
        synthetic_count = _round_randomly(synthetic_fraction * count)
        real_count = count - synthetic_count
        samples = []
        if self.pseudo_labelled:
            pseudo_count = _round_randomly(config.unlabelled_share * real_count)
            samples += self.pseudo_labelled.choose_samples(pseudo_count)
        samples += self.real.choose_samples(real_count - len(samples))
        if self.synthetic:
            samples += self.synthetic.choose_samples(synthetic_count)
        may_flip = self.is_symmetric if config.flip == "auto" else config.flip
        return [augment_sample(sample, config, may_flip) for sample in samples]


def encode_boxes(
    labels: Boxes, ignored_boxes: Boxes, image_size: Size, spec: ModelSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes in pixels of the letterboxed image, and their class ids."""
    class_names = list(spec.classes)
    class_ids = [class_names.index(box.name) for box in labels] + [IGNORED_CLASS] * len(
        ignored_boxes
    )
    boxes = letterbox_boxes([*labels, *ignored_boxes], image_size, spec.size)
    return boxes, np.array(class_ids, int)


def stack_images(samples: Sequence[Sample], device: torch.device) -> Tensor:
    """Return [samples, 3, height, width], in [-1, 1]."""
    return images_to_tensor(
        torch.from_numpy(np.stack([sample.image for sample in samples])), device
    )


def _round_randomly(value: float) -> int:
    """Round up or down, so that the expectation is `value`."""
    return int(value + torch.rand(()))
