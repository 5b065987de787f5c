"""The data model. Real and synthetic frames have the same type."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from surgsynth.core.size import Size
from surgsynth.errors import DataError, format_counts, format_items

ImageArray = NDArray[np.uint8]
"""An RGB image of shape [height, width, 3], with values from 0 to 255."""

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


class Box(NamedTuple):
    """A bounding box, in fractions of the upright frame's width and height, from 0 to 1.

    Attributes:
        name: The class name.
        x1: The left edge.
        y1: The top edge.
        x2: The right edge.
        y2: The bottom edge.
    """

    name: str
    x1: float
    y1: float
    x2: float
    y2: float

    def to_pixels(self, size: Size) -> tuple[float, float, float, float]:
        """Return (x1, y1, x2, y2) in pixels, for an image of `size`, which is (width, height)."""
        width, height = size
        return self.x1 * width, self.y1 * height, self.x2 * width, self.y2 * height


Boxes = tuple[Box, ...]
"""All boxes of one frame."""


class Detection(NamedTuple):
    """A predicted box, and its confidence from 0 to 1."""

    box: Box
    confidence: float


@dataclass(frozen=True)
class SyntheticOrigin:
    """The provenance of a synthetic frame, which suffices to generate it again.

    Attributes:
        model: The identifier of the model or method that generated the frame.
        seed: The frame's random seed.
        truncation: The truncation that was used for sampling.
        real_pixels: Whether the frame contains parts of real frames, and so is patient data.
        copy_checked: Whether it was compared with every training frame, and is not a near copy.
    """

    model: str
    seed: int
    truncation: float = 1.0
    real_pixels: bool = False
    copy_checked: bool = False


@dataclass(frozen=True)
class Frame:
    """An image file or a video frame, with its annotations. It holds no pixel data.

    Attributes:
        path: The image or video file.
        size: The upright (width, height) in pixels.
        split: "train", "val" or "test".
        category: The image-level class, which is the name of the frame's subdirectory.
        boxes: None if the frame is unlabelled, and empty if it is known to contain no objects.
        origin: The provenance of a synthetic frame, or None for a real one.
        time: Seconds from the start if `path` is a video, otherwise None.
        right: The right view, if this frame is the left view of a pair of files.
        model_labelled: Whether a model predicted `boxes` and no person edited or confirmed them.
        ignored_boxes: Regions that are neither object nor background, such as VOC's `difficult`
            and COCO's `iscrowd`.
    """

    path: Path
    size: Size
    split: Split = "train"
    category: str | None = None
    boxes: Boxes | None = None
    origin: SyntheticOrigin | None = None
    time: float | None = None
    right: "Frame | None" = None
    model_labelled: bool = False
    ignored_boxes: Boxes = ()

    @property
    def views(self) -> tuple["Frame", ...]:
        """This frame, followed by `right` if there is one."""
        return (self, self.right) if self.right else (self,)

    def load_image(self) -> ImageArray:
        """Decode the frame. For a video that is tagged as stereo, decode its left view.

        Returns:
            An upright RGB `uint8` array of shape [height, width, 3].

        Raises:
            DataError: The file is missing or unreadable, or has no frame at `time`.
        """
        from surgsynth.data.frame_loader import load_frame  # the only upward import in the package

        return load_frame(self)


@dataclass(frozen=True)
class Dataset:
    """The frames that `open_dataset` found. Supports `len`, indexing, slicing and iteration.

    Attributes:
        root: The dataset's directory.
        frames: The frames of all splits. A stereo pair is one frame.
        notes: Warnings about what was assumed, corrected or skipped while reading.
        classes: The class names of the boxes, in the order that the dataset declares.
        has_splits: Whether the dataset defines splits.
        label_error: If set, why the labels cannot be used until the dataset states which frames
            are empty.
    """

    root: Path
    frames: tuple[Frame, ...] = field(repr=False)
    notes: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    has_splits: bool = False
    label_error: str | None = None

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[Frame]:
        return iter(self.frames)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Frame, ...]: ...
    def __getitem__(self, index: int | slice) -> Frame | tuple[Frame, ...]:
        return self.frames[index]

    def split(self, name: Split) -> list[Frame]:
        """Return the frames of the split `name`, which may be none."""
        return [frame for frame in self.frames if frame.split == name]

    def require_split(self, name: Split) -> list[Frame]:
        """Return the frames of the split `name`, or raise `DataError` if there are none."""
        if frames := self.split(name):
            return frames
        split_names = sorted({frame.split for frame in self.frames})
        raise DataError(f"{self.root} has no {name} split, only {format_items(split_names)}.")

    def describe(self) -> str:
        """Return the frame count per split, the box count per class, and the notes, as text."""
        split_counts: dict[str, int] = {
            name: len(self.split(name)) for name in SPLITS if self.split(name)
        }
        pair_count = sum(bool(frame.right) for frame in self.frames)
        stereo_text = f", {pair_count} of them stereo pairs" if pair_count else ""
        lines = [f"{self.root}: {format_counts(split_counts)} frames{stereo_text}."]
        if box_counts := Counter(box.name for frame in self.frames for box in frame.boxes or ()):
            empty_count = sum(frame.boxes == () for frame in self.frames)
            box_text = format_counts(dict(sorted(box_counts.items())))
            lines.append(f"Boxes: {box_text}. {empty_count} frames are treated as having no tools.")
        return "\n".join([*lines, *self.notes])
