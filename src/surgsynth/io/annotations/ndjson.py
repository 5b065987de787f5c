"""Ultralytics NDJSON: a dataset record, then a record per image. Image URLs are never fetched."""

import json
from pathlib import Path
from typing import Any

from surgsynth.errors import DataError, format_error
from surgsynth.io.annotations.annotation import Annotation, Keyword, Schema, UnsupportedLabelsError
from surgsynth.io.annotations.yolo import parse_row
from surgsynth.io.text import read_text


class _Dataset(Schema):
    task: Keyword = "detect"
    class_names: dict[int, str]


class _Image(Schema):
    file: str
    split: Keyword | None = None
    annotations: dict[str, Any] | None = None


class _Rows(Schema):
    rows: list[list[float]]


def read_ndjson(path: Path) -> list[Annotation]:
    dataset = None
    annotations = []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        location = f"{path}, line {line_number}"
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{location} is not valid JSON: {format_error(error)}.") from error
        if dataset is None:
            dataset = _Dataset.parse(record, location, "Ultralytics NDJSON")
            if dataset.task == "classify":
                raise UnsupportedLabelsError("it contains image classes and no boxes")
            continue
        image = _Image.parse(record, location, "Ultralytics NDJSON")
        annotation = Annotation(path, image.file, subset=image.split)
        with annotation.capture_error(location):
            # The keys are alternative forms of the same objects: boxes, segments, obb or pose.
            key, rows = next(filter(all, (image.annotations or {}).items()), ("boxes", []))
            annotation.labels = [
                parse_row(row, location, dataset.class_names, has_keypoints=key == "pose")
                for row in _Rows(rows=rows).rows
            ]
        annotations.append(annotation)
    return annotations
