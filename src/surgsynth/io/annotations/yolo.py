"""YOLO text files: boxes, segments, oriented boxes and poses."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from surgsynth.core.types import Box
from surgsynth.errors import DataError
from surgsynth.io.annotations.annotation import Annotation, compute_checksum, is_confidence
from surgsynth.io.annotations.class_lists import CLASS_LIST_NAMES, ClassLists
from surgsynth.io.annotations.data_yaml import TRAINER_LISTS, DataYaml
from surgsynth.io.annotations.validation import Label, parse_number
from surgsynth.io.file_index import FileIndex
from surgsynth.io.text import read_text

DECLARED_EMPTY = "\n"
"""A person's statement of an empty frame, where a file of zero bytes would be ambiguous."""
_CHECKSUM = re.compile(r"(?<=\.\d{6})000(\d{8})\s*\Z")
"""A checksum in the insignificant digits of the last value, since YOLO has no comments."""
_FIELD_SEPARATOR = re.compile(r",?[\s;]+")


def format_yolo(boxes: Sequence[Box], names: Sequence[str], model_labelled: bool = False) -> str:
    text = "".join(
        f"{names.index(name)} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        for name, x1, y1, x2, y2 in boxes
    )
    return mark_model_labelled(text) if model_labelled else text


def mark_model_labelled(text: str) -> str:
    """Append a checksum. An empty file gets none, because LabelImg rejects a blank line."""
    return text and f"{text.rstrip()}000{compute_checksum(text.split())}\n"


def read_yolo(path: Path, class_list: DataYaml) -> Annotation:
    text = read_text(path)
    annotation = Annotation(
        path, is_explicit=True, is_declared_empty=text == DECLARED_EMPTY, is_editable=True
    )
    match = _CHECKSUM.search(text)
    if match and match[1] == compute_checksum(text[: match.start()].split()):
        text = text[: match.start()]
        annotation.model_labelled = True
    names = class_list.names_by_id
    has_keypoints = bool(class_list.kpt_shape)
    for line_number, line in enumerate(text.splitlines(), 1):
        line = line.strip().strip(" \t,;\x1a")
        if not line or line.startswith("#"):
            continue
        # A comma between digits is a decimal mark, unless nothing else separates the fields.
        fields = _FIELD_SEPARATOR.split(line)
        if len(fields) == 1:
            fields = line.split(",")
        location = f"{path}, line {line_number}"
        row = [parse_number(field, location) for field in fields]
        annotation.labels.append(parse_row(row, location, names, has_keypoints))
        is_prediction = len(row) == 6 and is_confidence(row[5])
        annotation.model_labelled |= is_prediction
        annotation.is_editable &= len(row) == 5 or is_prediction
    return annotation


def read_label_directory(directory: Path, default_names: Sequence[str]) -> list[list[Label]]:
    """Read label files that have no images. `default_names` apply if there is no class list."""
    file_index = FileIndex(directory)
    class_lists = ClassLists(file_index, default_names=default_names)
    return [
        read_yolo(path, class_lists.get_class_list(path.parent)).labels
        for path in file_index.list_files(directory, ".txt")
        if path.name.lower() not in (*CLASS_LIST_NAMES, *TRAINER_LISTS.values())
    ]


def parse_row(
    row: Sequence[float], location: str, names: Mapping[int, str], has_keypoints: bool
) -> Label:
    values = row[1:]
    if len(values) in (4, 5) or (len(values) > 4 and (has_keypoints or _is_pose(values))):
        x, y, width, height = values[:4]  # A confidence, track id or keypoints may follow.
        if width < 0 or height < 0:
            raise DataError(f"{location}: a box cannot have a negative width or height.")
        coordinates = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:  # A polygon or an oriented box.
        coordinates = list(values)
    else:
        raise DataError(f"{location}: expected 'class x y width height', found {len(row)} values.")
    class_id = int(row[0])
    if class_id != row[0] or class_id < 0:
        raise DataError(f"{location}: class {row[0]:g} is not a non-negative integer.")
    if names and class_id not in names:
        raise DataError(
            f"{location}: class {class_id} is not one of the {len(names)} named classes. "
            "List every class in the dataset's classes.txt or data.yaml."
        )
    return Label(location, names.get(class_id, str(class_id)), coordinates)


def _is_pose(values: Sequence[float]) -> bool:
    """Whether x, y, visibility triples follow the box, and the values cannot be a polygon."""
    visibilities = set(values[6::3])
    is_triples = (len(values) - 4) % 3 == 0 and visibilities <= {0, 1, 2}
    return is_triples and (2 in visibilities or len(values) % 2 == 1)
