"""XML with one file per image: Pascal VOC, and the LabelMe web tool's variant of it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from surgsynth.core.types import Frame
from surgsynth.errors import DataError
from surgsynth.io.annotations.annotation import Annotation, compute_checksum
from surgsynth.io.annotations.shapes import rotate_box
from surgsynth.io.annotations.validation import Label, parse_number, require_pixel_units

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")
_OTHER_SHAPE_TAGS = ("polygon", "segm", "part", "point", "keypoints")
_BULK_EXPORT_SOURCES = ("Unknown", "COCO2017")
"""`source/annotation` from CVAT and Label Studio, which write files for unvisited images too."""


def read_voc(path: Path, root: Element) -> Annotation:
    try:
        return _read_annotation(path, root)
    except DataError as error:
        return Annotation(path, error=str(error))


def _read_annotation(path: Path, root: Element) -> Annotation:
    is_labelme = root.find("imagesize") is not None
    tags = ("imagesize/ncols", "imagesize/nrows") if is_labelme else ("size/width", "size/height")
    width, height = (parse_number(_get_text(root, tag) or "0", f"{path}, size") for tag in tags)
    annotation = Annotation(path)
    for index, item in enumerate(root.iterfind("object"), 1):
        location = f"{path}, object {index}"
        if _is_set(item, "deleted"):
            continue
        name = _get_text(item, "name")
        if not name:
            raise DataError(f"{location}: it has no name.")
        coordinates = _read_coordinates(item, location)
        label = Label(location, name, coordinates, (width, height), _is_set(item, "difficult"))
        annotation.labels.append(label)
    require_pixel_units(annotation.labels)
    if checksum := _get_text(root, "model_labelled"):
        boxes = ((label.class_name, label.coordinates) for label in annotation.labels)
        annotation.model_labelled = checksum == _compute_checksum(boxes)
    is_bulk_export = is_labelme or _get_text(root, "source/annotation") in _BULK_EXPORT_SOURCES
    annotation.is_explicit = not is_bulk_export
    has_upright_boxes = all(len(label.coordinates) == 4 for label in annotation.labels)
    has_other_shapes = any(root.find(f"object/{tag}") is not None for tag in _OTHER_SHAPE_TAGS)
    annotation.is_editable = has_upright_boxes and not (is_labelme or has_other_shapes)
    return annotation


def format_voc(frame: Frame) -> str:
    root = _make_element("annotation", {"filename": frame.path.name})
    root.append(_make_element("size", {**frame.size._asdict(), "depth": 3}))
    boxes = []
    for difficult, group in enumerate((frame.boxes or (), frame.ignored_boxes)):
        for box in group:
            x1, y1, x2, y2 = map(round, box.to_pixels(frame.size))  # Many readers require int.
            coordinates = (x1, y1, max(x2, x1 + 1), max(y2, y1 + 1))
            item = _make_element(
                "object", {"name": box.name, "truncated": 0, "difficult": difficult}
            )
            item.append(_make_element("bndbox", dict(zip(_BOX_TAGS, coordinates, strict=True))))
            root.append(item)
            boxes.append((box.name, coordinates))
    if frame.model_labelled:
        ElementTree.SubElement(root, "model_labelled").text = _compute_checksum(boxes)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _read_coordinates(item: Element, location: str) -> list[float]:
    """Read one object. CVAT exports a rotated box unrotated, with the angle as an attribute."""
    box = item.find("bndbox")
    if box is not None:
        angle = _get_text(item, "attributes/attribute[name='rotation']/value") or "0"
        return rotate_box(_read_box(box, location), parse_number(angle, f"{location}, rotation"))
    if points := item.findall("polygon/pt"):
        values = [parse_number(point.findtext(axis), location) for point in points for axis in "xy"]
        match = re.search(r"(?:^|, )rotation=([^,]+)", _get_text(item, "attributes"))
        if not match or _get_text(item, "type") != "bounding_box":
            return values
        box_xyxy = [min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2])]
        return rotate_box(box_xyxy, parse_number(match[1], f"{location}, rotation"))
    box = item.find("segm/box")
    if box is None:
        raise DataError(f"{location}: it has no bndbox.")
    return _read_box(box, location)


def _read_box(box: Element, location: str) -> list[float]:
    return [parse_number(box.findtext(tag), f"{location}, {tag}") for tag in _BOX_TAGS]


def _get_text(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def _is_set(element: Element, tag: str) -> bool:
    return _get_text(element, tag).lower() in ("1", "1.0", "true", "yes")


def _compute_checksum(boxes: Iterable[tuple[str, Sequence[float]]]) -> str:
    return compute_checksum((name.strip(), *map(float, coordinates)) for name, coordinates in boxes)


def _make_element(tag: str, children: Mapping[str, object]) -> Element:
    element = Element(tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element
