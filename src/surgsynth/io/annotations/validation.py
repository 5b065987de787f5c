"""Validation of the coordinates in any label format, and their conversion to normalized boxes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from surgsynth.core.types import Box, Boxes
from surgsynth.errors import DataError
from surgsynth.io.images import TRANSPOSED_ORIENTATIONS, ImageHeader

MAX_OVERSHOOT = 0.25
"""A box further outside the image than this fraction has wrong units, or is another image's."""
_ROUNDING_TOLERANCE = 1e-5


class Label(NamedTuple):
    """One shape, in the units of its file."""

    location: str
    """The file with the line or record, for error messages."""
    class_name: str
    coordinates: Sequence[float]
    """Flat x, y pairs, whose bounding box is the object's."""
    image_size: tuple[float, float] = (1, 1)
    """The width and height in the units of `coordinates`. Zeros select the image's own size."""
    is_ignored: bool = False
    """VOC `difficult` or COCO `iscrowd`."""


def parse_number(text: str | None, location: str) -> float:
    """Parse a finite number with a decimal point or comma."""
    try:
        value = float((text or "").replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise DataError(f"{location}: expected a number, found {text or 'nothing'!r}.")
    return value


def require_pixel_units(labels: Sequence[Label]) -> None:
    """Reject a file in a pixel format whose coordinates are all normalized."""
    values = [value for label in labels for value in label.coordinates]
    if any(value % 1 for value in values) and max(values) <= 1.5:
        raise DataError(
            f"{labels[0].location}: the coordinates are fractions of the image, but the format "
            "requires pixels. Multiply them by the image's width and height, or export as YOLO."
        )


class BoxChecker:
    """Clips boxes to the image and drops those with zero area, counting both."""

    def __init__(self) -> None:
        self._clipped_count = 0
        self._dropped_count = 0

    def check_boxes(self, labels: Sequence[Label], header: ImageHeader) -> Boxes:
        """Convert `labels` to boxes. Raises if one has no class or exceeds `MAX_OVERSHOOT`."""
        boxes = []
        for label in labels:
            if not label.class_name.strip():
                raise DataError(f"{label.location}: the shape has no class name.")
            box_xyxy = _get_normalized_bounds(label, header)
            overshoot = max(max(-value, value - 1) for value in box_xyxy)
            if overshoot > MAX_OVERSHOOT or not all(map(math.isfinite, box_xyxy)):
                raise DataError(
                    f"{label.location}: the box is far outside its {header.size} image. "
                    "YOLO coordinates are normalized to [0, 1]; VOC and COCO use pixels."
                )
            box = Box(label.class_name, *(min(max(value, 0.0), 1.0) for value in box_xyxy))
            if box.x1 == box.x2 or box.y1 == box.y2:
                self._dropped_count += 1
                continue
            self._clipped_count += overshoot > _ROUNDING_TOLERANCE
            boxes.append(box)
        return tuple(boxes)

    def get_warnings(self) -> list[str]:
        counts = {
            "exceeded the image bounds and were clipped": self._clipped_count,
            "had zero area and were dropped": self._dropped_count,
        }
        return [f"{count} boxes {correction}." for correction, count in counts.items() if count]


def _get_normalized_bounds(label: Label, header: ImageHeader) -> tuple[float, float, float, float]:
    """Return x1, y1, x2, y2 as fractions of the upright image."""
    # The label file's size takes precedence, because images are often resized after labelling.
    width, height = label.image_size if all(label.image_size) else header.size
    xs = [x / width for x in label.coordinates[0::2]]
    ys = [y / height for y in label.coordinates[1::2]]
    is_transposed = (width - height) * (header.size.width - header.size.height) < 0
    if is_transposed and header.orientation in TRANSPOSED_ORIENTATIONS:  # The tool ignored EXIF.
        xs, ys = (
            [1 - y if header.orientation in (6, 7) else y for y in ys],
            [1 - x if header.orientation in (7, 8) else x for x in xs],
        )
    return min(xs), min(ys), max(xs), max(ys)
