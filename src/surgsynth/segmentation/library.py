"""The frames and masks behind a set of composites, stored so that a trainer can draw more."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import Boxes, ImageArray
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.models.serialization import TensorFileHeader, load_safetensors, save_safetensors
from surgsynth.segmentation.copy_paste import CopyPasteAugmenter
from surgsynth.segmentation.masks import SegmentedFrame, decode_mask, encode_mask
from surgsynth.segmentation.poses import PoseRules

LIBRARY_FILE = "instruments.safetensors"
JPEG_QUALITY = 95

EncodedMasks = tuple[str | None, ...]
"""COCO's compressed run-length encoding of each box's mask, or None if it has no good one."""


class LibraryFrame(NamedTuple):
    jpeg: bytes
    boxes: Boxes
    masks: EncodedMasks | None
    """None if the frame is only a host."""

    @classmethod
    def encode(cls, image: ImageArray, boxes: Boxes) -> "LibraryFrame":
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "JPEG", quality=JPEG_QUALITY, subsampling=0)
        return cls(buffer.getvalue(), boxes, None)

    def add_masks(self, frame: SegmentedFrame) -> "LibraryFrame":
        masks = (None if mask is None else encode_mask(mask) for mask in frame.masks)
        return self._replace(masks=tuple(masks))

    def decode(self) -> SegmentedFrame:
        image = np.array(Image.open(io.BytesIO(self.jpeg)))
        size = get_image_size(image)
        masks = (decode_mask(counts, size) if counts else None for counts in self.masks or ())
        return SegmentedFrame(image, self.boxes, tuple(masks))


class LibraryHeader(TensorFileHeader):
    """The file's tensors are the JPEG bytes of each frame, named by its index."""

    format: str = "surgsynth-instruments"
    version: int = 1
    size: Size
    boxes: list[Boxes]
    masks: list[EncodedMasks | None]
    rules: PoseRules
    dataset_digest: str
    """Of the composites' images and labels, as they were written."""


@dataclass(frozen=True)
class InstrumentLibrary:
    size: Size
    frames: list[LibraryFrame]
    rules: PoseRules

    @classmethod
    def read(cls, path: Path) -> Self:
        tensors, header = load_safetensors(path, LibraryHeader)
        frames = [
            LibraryFrame(tensors[str(index)].numpy().tobytes(), *labels)
            for index, labels in enumerate(zip(header.boxes, header.masks, strict=True))
        ]
        return cls(header.size, frames, header.rules)

    def write(self, path: Path, dataset_digest: str) -> None:
        header = LibraryHeader(
            size=self.size,
            boxes=[frame.boxes for frame in self.frames],
            masks=[frame.masks for frame in self.frames],
            rules=self.rules,
            dataset_digest=dataset_digest,
        )
        tensors = {
            str(index): torch.frombuffer(bytearray(frame.jpeg), dtype=torch.uint8)
            for index, frame in enumerate(self.frames)
        }
        save_safetensors(path, tensors, header)

    @property
    def segmented_indices(self) -> list[int]:
        return [index for index, frame in enumerate(self.frames) if frame.masks is not None]

    def create_augmenter(
        self,
        size: Size,
        spill_directory: Path,
        extra_hosts: Iterable[ImageArray] = (),
        extra_layouts: Sequence[Boxes] = (),
    ) -> CopyPasteAugmenter:
        """Its sources are `segmented_indices`. Its hosts are all `frames`, then `extra_hosts`."""
        sources = [self.frames[index].decode().resize(size) for index in self.segmented_indices]
        hosts = (
            resize_image(frame._replace(masks=None).decode().image, size) for frame in self.frames
        )
        return CopyPasteAugmenter(
            sources,
            self.rules,
            TensorCache(map(torch.from_numpy, chain(hosts, extra_hosts)), spill_directory),
            [*(frame.boxes for frame in self.frames), *extra_layouts],
        )
