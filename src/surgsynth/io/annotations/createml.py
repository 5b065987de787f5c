"""Create ML JSON, which LabelImg and Roboflow write."""

from pathlib import Path
from typing import Any

from surgsynth.io.annotations.annotation import Annotation, Schema
from surgsynth.io.annotations.shapes import convert_xywh_to_xyxy
from surgsynth.io.annotations.validation import Label


class _Coordinates(Schema):
    """The center and size, in pixels."""

    x: float
    y: float
    width: float
    height: float


class _Object(Schema):
    label: str
    coordinates: _Coordinates


class _Image(Schema):
    image: str
    annotations: list[Any]


def read_createml(path: Path, records: list[Any]) -> list[Annotation]:
    annotations = []
    for index, record in enumerate(records, 1):
        location = f"{path}, image {index}"
        image = _Image.parse(record, location, "Create ML JSON")
        annotation = Annotation(path, image.image, is_explicit=len(records) == 1)
        with annotation.capture_error(location):
            for item in map(_Object.model_validate, image.annotations):
                box = item.coordinates
                box_xywh = (box.x - box.width / 2, box.y - box.height / 2, box.width, box.height)
                coordinates = convert_xywh_to_xyxy(box_xywh)
                annotation.labels.append(Label(location, item.label, coordinates, (0, 0)))
        annotations.append(annotation)
    return annotations
