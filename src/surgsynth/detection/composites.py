"""Composites that are drawn during training, from the instrument library that `augment` stored."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from surgsynth.core.geometry import Window, center_crop_boxes
from surgsynth.core.types import Boxes, Dataset, Frame
from surgsynth.data.digests import compute_content_digests, compute_label_digests
from surgsynth.data.frame_loader import load_frames
from surgsynth.detection.augmentation import Sample
from surgsynth.detection.data import encode_boxes
from surgsynth.detection.leakage import find_manifest_directory, has_held_out_sources
from surgsynth.detection.letterbox import letterbox_image
from surgsynth.models.serialization import load_header
from surgsynth.models.spec import ModelSpec
from surgsynth.segmentation.library import LIBRARY_FILE, InstrumentLibrary, LibraryHeader
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)


class LibraryFile(NamedTuple):
    path: Path
    header: LibraryHeader


class CompositeSampler:
    """Pastes the instruments of `library` into its own frames and `extra_hosts`."""

    def __init__(
        self,
        library: InstrumentLibrary,
        extra_hosts: Sequence[Frame],
        spec: ModelSpec,
        spill_directory: Path,
    ) -> None:
        self._spec = spec
        self._size = size = Window(0, 0, *spec.size).fit_window(library.size).size
        self._ignored_boxes: dict[int | None, Boxes] = {}
        layouts = []
        for index, frame in enumerate(extra_hosts, len(library.frames)):
            ignored_boxes = center_crop_boxes(replace(frame, boxes=frame.ignored_boxes), size)
            self._ignored_boxes[index] = ignored_boxes
            # An ignored region may hold an instrument, so the rules of pasting apply to it too.
            layouts.append(ignored_boxes + center_crop_boxes(frame, size))
        images = load_frames(extra_hosts, size)
        self._augmenter = library.create_augmenter(size, spill_directory, images, layouts)

    def choose_samples(self, count: int) -> list[Sample]:
        return list(map(self._create_sample, torch.randint(2**62, [count]).tolist()))

    def _create_sample(self, seed: int) -> Sample:
        image, boxes, host_index, _ = self._augmenter(seed)
        ignored_boxes = self._ignored_boxes.get(host_index, ())
        arrays = encode_boxes(boxes[len(ignored_boxes) :], ignored_boxes, self._size, self._spec)
        return Sample(letterbox_image(image, self._spec.size), *arrays)


def find_library(real: Dataset, synthetic: Dataset) -> LibraryFile | None:
    """Return the library of `synthetic`, if new composites can stand in for its frames."""
    path = find_manifest_directory(synthetic) / LIBRARY_FILE
    if not path.is_file() or has_held_out_sources(real, synthetic):
        return None
    header = load_header(path, LibraryHeader)
    class_names = {box.name for boxes in header.boxes for box in boxes}
    is_unedited = header.dataset_digest == compute_dataset_digest(synthetic)
    if is_unedited and class_names.issubset(real.classes):
        return LibraryFile(path, header)
    logger.info("The synthetic frames or the classes were edited, so no new composites are drawn.")
    return None


def compute_dataset_digest(dataset: Dataset) -> str:
    digests = compute_content_digests(dataset.frames) + compute_label_digests(dataset.frames)
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]
