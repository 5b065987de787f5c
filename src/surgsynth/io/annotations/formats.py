"""Recognition of label files by their content, and dispatch to the format's reader."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from surgsynth.errors import DataError, format_error
from surgsynth.io.annotations import label_studio
from surgsynth.io.annotations.annotation import Annotation, UnsupportedLabelsError
from surgsynth.io.annotations.coco import read_coco
from surgsynth.io.annotations.createml import read_createml
from surgsynth.io.annotations.cvat import read_cvat
from surgsynth.io.annotations.datumaro import read_datumaro
from surgsynth.io.annotations.labelme import read_labelme
from surgsynth.io.annotations.ndjson import read_ndjson
from surgsynth.io.annotations.voc import read_voc
from surgsynth.io.text import read_text

LABEL_SUFFIXES = (".txt", ".xml", ".json", ".ndjson", ".jsonl", ".csv", ".tsv")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".7z", ".rar")
HEAD_BYTES = 65536
UNSUPPORTED_FORMAT = "its format is not supported. Export the labels as COCO, Pascal VOC or YOLO"

_LABEL_NAME = re.compile(r"annot|label|instances|bbox|coco|cvat|yolo", re.I)
_GEOMETRY_KEYS = re.compile(
    rb"\b(bbox(es)?|boxes|bounding_?box(es)?|x_?min|xtl|region_shape_attributes)\b"
)
_JSON_MIN_KEYS = re.compile(rb'"(annotation_id|original_width|framescount)"')
_JSON_FORMAT_KEYS = {
    "Label Studio JSON": rb'"(annotation_id|was_cancelled|from_name|original_width)"',
    "LabelMe JSON": rb'"(shapes|imagepath)"',
    "Datumaro JSON": rb'"label_id"',
    "Create ML JSON": rb'"coordinates"\s*:\s*\{',
    "COCO": rb'"(file_name|image_id|licenses|supercategory)"',
}


def read_label_file(path: Path) -> list[Annotation]:
    """Read any format except YOLO text. The result is empty if `path` is not a label file.

    Raises `UnsupportedLabelsError` if it looks like labels but defines no boxes.
    """
    suffix = path.suffix.lower()
    if suffix == ".xml":
        return _read_xml(path)
    if suffix in ARCHIVE_SUFFIXES:
        if _is_label_archive(path):
            raise UnsupportedLabelsError(f"it is an archive. Unpack it in {path.parent}")
        return []
    if path.name.lower() == "_classes.csv":  # Roboflow's classification export
        raise UnsupportedLabelsError("it lists image classes. Use a subdirectory for each class")
    head = read_head(path)
    if suffix in (".ndjson", ".jsonl", ".json") and re.search(rb'"type":\s*"dataset"', head):
        return read_ndjson(path)
    if suffix == ".json":
        return _read_json(path, head)
    if suffix in (".csv", ".tsv") and label_studio.CSV_HEADER.search(head.decode("latin-1")):
        return label_studio.read_csv(path)
    return _reject_if_labels(path, head)


def read_head(path: Path) -> bytes:
    """Return the lowercased start of a file, for ASCII searches that also work on UTF-16."""
    with path.open("rb") as file:
        return file.read(HEAD_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").lower()


def _read_json(path: Path, head: bytes) -> list[Annotation]:
    try:
        content: Any = json.loads(read_text(path))
    except (ValueError, RecursionError, DataError) as error:
        for format_name, keys in _JSON_FORMAT_KEYS.items():
            if re.search(keys, head):
                message = (
                    f"{path} is not valid {format_name}: {format_error(error)}. Export it again."
                )
                if format_name == "LabelMe JSON":  # It affects only one image.
                    return [Annotation(path, error=message)]
                raise DataError(message) from error
        raise UnsupportedLabelsError(f"it is not valid JSON ({format_error(error)})") from error
    match content:
        case {"images": [{"file_name": _}, *_]} | {"images": [_, *_], "annotations": list()}:
            return read_coco(path, content)
        case {"shapes": list()}:
            return [read_labelme(path, content)]
        case {"items": list(), "categories": dict()}:
            return read_datumaro(path, content)
        case [{"data": dict()} as task, *_] if task.keys() & {"annotations", "predictions"}:
            return label_studio.read_tasks(path, content)
        case {"task": {"data": data}, "result": _}:  # A single annotation, in cloud storage.
            return label_studio.read_tasks(path, [{"data": data, "annotations": [content]}])
        case [{"image": _, "annotations": list()}, *_]:
            return read_createml(path, content)
        case [dict(), *_] if _JSON_MIN_KEYS.search(head):
            return label_studio.read_rows(path, [row for row in content if isinstance(row, dict)])
        case [{"image_id": _, "score": _}, *_]:
            raise UnsupportedLabelsError("it contains COCO results, which name no image files")
    return _reject_if_labels(path, head)


def _read_xml(path: Path) -> list[Annotation]:
    try:
        root = _parse_xml(path)
    except (ElementTree.ParseError, DataError) as error:
        head = read_head(path)
        message = f"{path} is not well-formed XML: {error}."
        if b"<annotations" in head:
            raise DataError(message) from error
        if b"<annotation" in head:  # It affects only one image.
            return [Annotation(path, error=message)]
        raise UnsupportedLabelsError(f"it is not well-formed XML ({error})") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag == "annotation":
        return [read_voc(path, root)]
    annotations = read_cvat(path, root) if root.tag == "annotations" else []
    return annotations or _reject_if_labels(path, read_head(path))


def _parse_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError):
        # An editor that saves in another encoding does not update the XML declaration.
        return ElementTree.fromstring(read_text(path).strip())


def _reject_if_labels(path: Path, head: bytes) -> list[Annotation]:
    if _LABEL_NAME.search(path.stem) or _GEOMETRY_KEYS.search(head):
        raise UnsupportedLabelsError(UNSUPPORTED_FORMAT)
    return []


def _is_label_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.lower().endswith(LABEL_SUFFIXES) for name in archive.namelist())
    except zipfile.BadZipFile:
        return bool(_LABEL_NAME.search(path.name))
