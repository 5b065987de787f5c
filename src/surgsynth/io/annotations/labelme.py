"""LabelMe JSON, one file per image."""

import math
from pathlib import Path
from typing import Any

from pydantic import Field

from surgsynth.io.annotations.annotation import Annotation, Keyword, Schema
from surgsynth.io.annotations.shapes import get_ellipse_bounds, merge_groups, validate_polygon
from surgsynth.io.annotations.validation import Label

_AREA_TYPES = ("rectangle", "polygon", "mask", "circle", "oriented_rectangle", "rotation")


class _Shape(Schema):
    label: str
    points: list[tuple[float, float]]
    shape_type: Keyword | None = None
    """Absent in old files, which contain only polygons."""
    group_id: str | None = None


class _LabelMe(Schema):
    shapes: list[_Shape]
    image_width: float | None = Field(None, validation_alias="imageWidth")
    image_height: float | None = Field(None, validation_alias="imageHeight")


def read_labelme(path: Path, content: Any) -> Annotation:
    annotation = Annotation(path, is_explicit=True)
    with annotation.capture_error(f"{path} is not valid LabelMe JSON"):
        document = _LabelMe.model_validate(content)
        image_size = (document.image_width or 0, document.image_height or 0)
        labels = []
        for index, shape in enumerate(document.shapes, 1):
            location = f"{path}, shape {index}"
            shape_type = shape.shape_type or "polygon"
            if shape_type not in _AREA_TYPES:
                annotation.skipped_shapes.append(shape_type)
                continue
            coordinates = validate_polygon(
                [value for point in shape.points for value in point], location
            )
            if shape_type == "circle":
                radius = math.dist(shape.points[0], shape.points[-1])
                coordinates = get_ellipse_bounds(shape.points[0], (radius, radius))
            is_ignored = shape.label == "__ignore__"
            label = Label(location, shape.label, coordinates, image_size, is_ignored)
            labels.append((None if shape_type == "rectangle" else shape.group_id, label))
        annotation.labels = merge_groups(labels)
    return annotation
