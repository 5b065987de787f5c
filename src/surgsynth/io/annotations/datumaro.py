"""Datumaro JSON, as CVAT exports it."""

from pathlib import Path
from typing import Any

from pydantic import AliasPath, Field

from surgsynth.errors import DataError
from surgsynth.io.annotations.annotation import Annotation, Keyword, Schema
from surgsynth.io.annotations.coco import Rle
from surgsynth.io.annotations.shapes import (
    convert_xywh_to_xyxy,
    get_ellipse_bounds,
    get_rle_bounds,
    merge_groups,
    rotate_box,
    validate_polygon,
)
from surgsynth.io.annotations.validation import Label


class _Shape(Schema):
    type: Keyword
    label_id: int | None = None
    group: int | None = None
    rotation: float = Field(0, validation_alias=AliasPath("attributes", "rotation"))
    outside: bool = Field(False, validation_alias=AliasPath("attributes", "outside"))
    bbox: tuple[float, float, float, float] | None = None
    points: list[float] = []
    rle: Rle | None = None


class _Item(Schema):
    id: str
    annotations: list[Any] = []
    size: tuple[float, float] | None = Field(None, validation_alias=AliasPath("image", "size"))
    """Height and width."""


class _Category(Schema):
    name: str


class _Datumaro(Schema):
    labels: list[_Category] = Field([], validation_alias=AliasPath("categories", "label", "labels"))
    items: list[_Item]


def read_datumaro(path: Path, content: Any) -> list[Annotation]:
    document = _Datumaro.parse(content, path, "Datumaro JSON")
    class_names = {index: category.name for index, category in enumerate(document.labels)}
    return [_read_item(path, item, class_names) for item in document.items]


def _read_item(path: Path, item: _Item, class_names: dict[int, str]) -> Annotation:
    location = f"{path}, item {item.id}"
    annotation = Annotation(path, item.id)
    height, width = item.size or (0, 0)
    labels = []
    with annotation.capture_error(location):
        for shape in map(_Shape.model_validate, item.annotations):
            name = "" if shape.label_id is None else class_names.get(shape.label_id, "")
            if shape.outside:
                continue
            if shape.type == "label":
                annotation.add_tag(name)
            elif coordinates := _get_coordinates(shape, location):
                group_id = shape.group if shape.group and shape.type != "bbox" else None
                labels.append((group_id, Label(location, name, coordinates, (width, height))))
            else:
                annotation.skipped_shapes.append(shape.type)
    annotation.labels = merge_groups(labels)
    return annotation


def _get_coordinates(shape: _Shape, location: str) -> list[float] | None:
    match shape:
        case _Shape(type="bbox", bbox=tuple() as box_xywh):
            return rotate_box(convert_xywh_to_xyxy(box_xywh), shape.rotation)
        case _Shape(type="polygon"):
            return validate_polygon(shape.points, location)
        case _Shape(type="ellipse", points=[x1, y1, x2, y2]):
            center = ((x1 + x2) / 2, (y1 + y2) / 2)
            return get_ellipse_bounds(center, ((x2 - x1) / 2, (y2 - y1) / 2), shape.rotation)
        case _Shape(type="mask", rle=Rle() as mask):
            return get_rle_bounds(mask.counts, mask.size[0])
        case _Shape(type="bbox" | "ellipse" | "mask"):
            raise DataError(f"{location}: a shape of type {shape.type} has no coordinates.")
    return None
