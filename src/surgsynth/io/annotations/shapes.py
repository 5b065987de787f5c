"""Conversion of rotated boxes, ellipses, polygons and masks to flat x, y coordinate lists."""

import math
from collections.abc import Hashable, Iterable, Sequence

from surgsynth.errors import DataError
from surgsynth.io.annotations.validation import Label

Point = tuple[float, float]


def convert_xywh_to_xyxy(box_xywh: Sequence[float]) -> list[float]:
    x, y, width, height = box_xywh
    return [x, y, x + width, y + height]


def rotate_box(
    box_xyxy: Sequence[float], degrees: float, pivot: Point | None = None
) -> list[float]:
    """Return the corners after a clockwise rotation about `pivot`, which defaults to the center."""
    if not degrees:
        return list(box_xyxy)
    x1, y1, x2, y2 = box_xyxy
    pivot_x, pivot_y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    offsets = [(x - pivot_x, y - pivot_y) for x in (x1, x2) for y in (y1, y2)]
    points = [(pivot_x + x * cos - y * sin, pivot_y + x * sin + y * cos) for x, y in offsets]
    return [value for point in points for value in point]


def get_ellipse_bounds(center: Point, radii: Point, degrees: float = 0) -> list[float]:
    x, y = center
    radius_x, radius_y = radii
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    half_width = math.hypot(radius_x * cos, radius_y * sin)
    half_height = math.hypot(radius_x * sin, radius_y * cos)
    return [x - half_width, y - half_height, x + half_width, y + half_height]


def validate_polygon(coordinates: Sequence[float], location: str) -> list[float]:
    if len(coordinates) < 2 or len(coordinates) % 2:
        raise DataError(f"{location}: expected x, y pairs, found {len(coordinates)} values.")
    return list(coordinates)


def get_rle_bounds(counts: Sequence[int] | str, height: int) -> list[float]:
    """Return points that bound a column-major COCO RLE mask. An empty mask has zero area."""
    coordinates: list[float] = []
    start = 0
    for index, length in enumerate(_decode_counts(counts) if isinstance(counts, str) else counts):
        if index % 2 and length:
            x1, y1 = divmod(start, height)
            x2, y2 = divmod(start + length - 1, height)
            coordinates += [x1, y1, x2 + 1, y2 + 1] if x1 == x2 else [x1, 0, x2 + 1, height]
        start += length
    return coordinates or [0, 0]


def merge_groups(labels: Iterable[tuple[Hashable | None, Label]]) -> list[Label]:
    """Merge the parts of one occluded object: shapes with the same group id and class."""
    merged: dict[object, Label] = {}
    for index, (group_id, label) in enumerate(labels):
        key = index if group_id is None else (group_id, label.class_name)
        previous_values = merged[key].coordinates if key in merged else ()
        merged[key] = label._replace(coordinates=[*previous_values, *label.coordinates])
    return list(merged.values())


def _decode_counts(text: str) -> list[int]:
    """Decode signed 5-bit varints. From the fourth on, each is a delta to the one two before."""
    counts: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:
            value -= (1 << shift) if code & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
