"""COCO JSON: instances, keypoints and panoptic segments."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from surgsynth.core.types import Frame
from surgsynth.errors import DataError
from surgsynth.io.annotations.annotation import (
    Annotation,
    Schema,
    UnsupportedLabelsError,
    compute_checksum,
    is_confidence,
)
from surgsynth.io.annotations.shapes import (
    convert_xywh_to_xyxy,
    get_rle_bounds,
    rotate_box,
    validate_polygon,
)
from surgsynth.io.annotations.validation import Label, require_pixel_units

_SECONDARY_TASKS = ("panoptic", "stuff", "person_keypoints")


class Rle(Schema):
    counts: list[int] | str
    size: tuple[PositiveInt, PositiveInt]
    """Height and width."""


class _Image(Schema):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None
    empty: bool = False
    """Written by surgsynth for an image that is known to be empty."""
    model_labelled: str | None = None
    """Written by surgsynth: the checksum of a model's boxes."""


class _Category(Schema):
    id: str
    name: str
    isthing: bool | None = None


class _Reference(Schema):
    image_id: str
    segments_info: list[dict[str, Any]] | None = None


class _Attributes(Schema):
    """Written by CVAT."""

    occluded: Any = None
    rotation: float | None = None


class _Object(Schema):
    category_id: str
    bbox: Annotated[
        tuple[float, float, float, float] | None, BeforeValidator(lambda bbox: bbox or None)
    ] = None
    segmentation: Any = None
    iscrowd: bool | None = None
    score: float | None = None
    attributes: Annotated[_Attributes | Any, Field(union_mode="left_to_right")] = None

    @property
    def is_crowd(self) -> bool:
        """CVAT sets `iscrowd` on every mask, because COCO reserves RLE for crowds."""
        is_from_cvat = getattr(self.attributes, "occluded", None) is not None
        return bool(self.iscrowd) and not (is_from_cvat and isinstance(self.segmentation, dict))


class _Polygons(Schema):
    segmentation: Annotated[list[list[float]], Field(min_length=1)]


class _Coco(Schema):
    images: list[_Image]
    categories: list[_Category] | None = None
    annotations: list[dict[str, Any]] | None = None


def read_coco(path: Path, content: Any) -> list[Annotation]:
    coco = _Coco.parse(content, path, "COCO")
    records = coco.annotations or []
    _require_box_task(path, records)
    class_names = {category.id: category.name for category in coco.categories or ()}
    stuff_ids = {category.id for category in coco.categories or () if category.isthing is False}
    if len(stuff_ids) == len(class_names):  # Datumaro's default is `isthing: 0` for all.
        stuff_ids = set()
    objects = defaultdict(list)
    for index, record in enumerate(records, 1):
        location = f"{path}, annotation {index}"
        reference = _Reference.parse(record, location, "COCO")
        if reference.segments_info is None:
            objects[reference.image_id].append((location, record))
        for segment in reference.segments_info or ():
            if str(segment.get("category_id")) not in stuff_ids:
                objects[reference.image_id].append((location, segment))

    images: dict[str, _Image] = {}
    for image in coco.images:
        other = images.setdefault(image.id, image)
        if other.file_name != image.file_name:
            raise DataError(
                f"{path}: {other.file_name} and {image.file_name} both have the id {image.id}. "
                "Image ids must be unique."
            )
    for image_id in sorted(objects.keys() - images.keys()):  # Reported as missing images.
        images[image_id] = _Image(id=image_id, file_name=f"<image id {image_id}>")
    annotations = [
        _read_image(path, image, objects[image.id], class_names) for image in images.values()
    ]
    require_pixel_units([label for annotation in annotations for label in annotation.labels])
    return annotations


def format_coco(frames: Mapping[str, Frame], classes: Sequence[str]) -> str:
    """Serialize `frames`, which are keyed by file name."""
    images = []
    annotations = []
    for image_id, (file_name, frame) in enumerate(frames.items(), 1):
        image = {"id": image_id, "file_name": file_name, **frame.size._asdict()}
        boxes = []
        for is_crowd, group in enumerate((frame.boxes or (), frame.ignored_boxes)):
            for box in group:
                x1, y1, x2, y2 = box.to_pixels(frame.size)
                bbox = [round(float(value), 2) for value in (x1, y1, x2 - x1, y2 - y1)]
                annotation = {
                    "image_id": image_id,
                    "category_id": classes.index(box.name) + 1,
                    "bbox": bbox,
                    "area": round((x2 - x1) * (y2 - y1), 2),
                    "iscrowd": is_crowd,
                }
                annotations.append(annotation)
                boxes.append((box.name, convert_xywh_to_xyxy(bbox)))
        if frame.model_labelled:
            image["model_labelled"] = _compute_checksum(boxes)
        elif frame.boxes == ():
            image["empty"] = True
        images.append(image)
    coco = {
        "info": {},
        "images": images,
        "annotations": [{"id": index, **record} for index, record in enumerate(annotations, 1)],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes, 1)],
    }
    return json.dumps(coco)


def _require_box_task(path: Path, records: Sequence[dict[str, Any]]) -> None:
    for task in _SECONDARY_TASKS:
        instances = path.with_name(path.name.replace(task, "instances", 1))
        if path.name.startswith(task) and instances.exists():
            raise UnsupportedLabelsError(f"{instances.name} contains the boxes of its images")
    geometry_keys = {"bbox", "segmentation", "segments_info"}
    if records and not any(geometry_keys & record.keys() for record in records):
        raise UnsupportedLabelsError("its annotations have no 'bbox' or 'segmentation'")


def _read_image(
    path: Path, image: _Image, records: Iterable[tuple[str, Any]], class_names: Mapping[str, str]
) -> Annotation:
    annotation = Annotation(path, image.file_name)
    image_size = (image.width or 0, image.height or 0)
    scores = []
    for location, record in records:
        with annotation.capture_error(location):
            item = _Object.model_validate(record)
            if item.category_id not in class_names:
                raise DataError(f"{location}: no category has the id {item.category_id}.")
            coordinates = _get_coordinates(item, location)
            label = Label(
                location, class_names[item.category_id], coordinates, image_size, item.is_crowd
            )
            annotation.labels.append(label)
            scores.append(item.score)
    boxes = [(label.class_name, label.coordinates) for label in annotation.labels]
    has_valid_checksum = image.model_labelled and image.model_labelled == _compute_checksum(boxes)
    annotation.model_labelled = bool(has_valid_checksum) or any(map(is_confidence, scores))
    annotation.is_explicit = image.empty or image.model_labelled is not None
    return annotation


def _get_coordinates(item: _Object, location: str) -> list[float]:
    if item.bbox and not item.segmentation:
        # CVAT exports a rotated box as the unrotated `bbox`, with the angle as an attribute.
        degrees = getattr(item.attributes, "rotation", None) or 0
        return rotate_box(convert_xywh_to_xyxy(item.bbox), degrees)
    if item.bbox and any(item.bbox):
        return convert_xywh_to_xyxy(item.bbox)
    if not item.segmentation:
        raise DataError(f"{location}: it has neither a 'bbox' nor a 'segmentation'.")
    if isinstance(item.segmentation, dict):
        mask = Rle.model_validate(item.segmentation)
        return get_rle_bounds(mask.counts, mask.size[0])
    polygons = _Polygons(segmentation=item.segmentation).segmentation
    return [value for polygon in polygons for value in validate_polygon(polygon, location)]


def _compute_checksum(boxes: Iterable[tuple[str, Sequence[float]]]) -> str:
    return compute_checksum(sorted((name, *coordinates) for name, coordinates in boxes))
