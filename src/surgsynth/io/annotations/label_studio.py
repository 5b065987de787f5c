"""Label Studio's JSON, JSON-MIN, CSV and TSV exports. Coordinates are percentages."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

import numpy as np
from pydantic import AliasChoices, Field, PositiveInt

from surgsynth.errors import DataError, format_error
from surgsynth.io.annotations.annotation import Annotation, Schema, UnsupportedLabelsError
from surgsynth.io.annotations.label_studio_video import read_tracks
from surgsynth.io.annotations.shapes import get_ellipse_bounds, rotate_box, validate_polygon
from surgsynth.io.annotations.validation import Label
from surgsynth.io.images import IMAGE_SUFFIXES, MAX_PIXELS
from surgsynth.io.text import read_text

CSV_HEADER = re.compile(r"^(?=.*annotation.?id)(?=.*annotator)", re.IGNORECASE | re.MULTILINE)

_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "labels")
_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".ogv")
_NO_MEDIA = "its tasks name no image or video files"


class _Region(Schema):
    names: list[str] = Field([], validation_alias=AliasChoices(*_LABEL_KEYS))
    original_width: PositiveInt = 100
    original_height: PositiveInt = 100
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = Field(None, validation_alias="radiusX")
    radius_y: float | None = Field(None, validation_alias="radiusY")
    rotation: float | None = None
    points: list[tuple[float, float]] | None = None
    rle: list[int] | None = None
    choices: list[str] = []


class _Result(Schema):
    value: dict[str, Any] | None = None
    """None for a relation between two regions."""
    original_width: Any = None
    original_height: Any = None


class _Submission(Schema):
    result: list[_Result] | None = None
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(Schema):
    data: dict[str, Any]
    annotations: list[_Submission] = []
    predictions: list[_Submission | int] = []
    """Some exports contain only the ids."""


def read_tasks(path: Path, records: Sequence[Any]) -> list[Annotation]:
    """Read the full JSON export. A task without a submitted annotation is unlabelled."""
    tasks = [
        _Task.parse(record, f"{path}, task {index}", "Label Studio JSON")
        for index, record in enumerate(records, 1)
    ]
    if not any(_find_media_name(task.data) for task in tasks):
        raise UnsupportedLabelsError(_NO_MEDIA)
    annotations = []
    for index, task in enumerate(tasks, 1):
        submissions = [item for item in task.annotations if not item.was_cancelled]
        submissions = [item for item in submissions if item.ground_truth] or submissions
        predictions = [item for item in task.predictions if isinstance(item, _Submission)]
        for submission in submissions or predictions[-1:]:
            regions = [
                result.value | result.model_dump(exclude={"value"}, exclude_none=True)
                for result in submission.result or ()
                if result.value
            ]
            for annotation in _read_record(path, f"{path}, task {index}", task.data, regions):
                annotation.model_labelled = not submissions
                annotations.append(annotation)
    return annotations


def read_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> list[Annotation]:
    """Read JSON-MIN: a row per annotation, with a list of regions per labelling control."""
    if not any(map(_find_media_name, rows)):
        raise UnsupportedLabelsError(_NO_MEDIA)
    columns = sorted({name for row in rows for name, value in row.items() if _has_regions(value)})
    if not columns:
        raise UnsupportedLabelsError("none of its columns contains regions")
    annotations = []
    for index, row in enumerate(rows, 1):
        cells = [row[name] for name in columns if row.get(name)]
        regions = [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]
        is_submitted = row.get("annotation_id") or row.get("annotationid")
        if regions or (is_submitted and _find_media_name(row)):
            annotations += _read_record(path, f"{path}, record {index}", row, regions)
    return annotations


def read_csv(path: Path) -> list[Annotation]:
    """Read CSV or TSV, which is JSON-MIN with JSON text in the cells."""
    lines = read_text(path).splitlines(keepends=True)
    start = next((index for index, line in enumerate(lines) if CSV_HEADER.match(line)), 0)
    text = "".join(lines[start:])
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # A brush mask is one cell.
    delimiter = max(",;\t|", key=lines[start].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        header = [re.sub(r"[\W_]", "", name.lower()) for name in next(reader)]
        rows = [dict(zip(header, map(_parse_cell, cells), strict=False)) for cells in reader]
    except (csv.Error, ValueError, RecursionError) as error:
        raise DataError(
            f"{path}, line {start + reader.line_num} is not valid Label Studio CSV: "
            f"{format_error(error)}. Export it again."
        ) from error
    return read_rows(path, rows)


def _has_regions(cell: Any) -> bool:
    items = cell if isinstance(cell, list) else []
    keys = {"original_width", "x", "sequence"}
    return any(isinstance(item, dict) and item.keys() & keys for item in items)


def _parse_cell(cell: str) -> Any:
    cell = " ".join(cell.split())
    return json.loads(cell) if cell.startswith("[") and "{" in cell else cell


def _find_media_name(data: Mapping[str, Any]) -> str | None:
    """Return the path in the first image or video URL, such as `/data/local-files/?d=a.png`."""
    urls = [value.strip().partition("?") for value in data.values() if isinstance(value, str)]
    names = [parse_qs(query).get("d", [unquote(url_path)])[0] for url_path, _, query in urls]
    image_names = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
    video_names = [name for name in names if name.lower().endswith(_VIDEO_SUFFIXES)]
    return next(iter(image_names + video_names), None)


def _read_record(
    path: Path, location: str, data: Mapping[str, Any], values: Sequence[Any]
) -> list[Annotation]:
    name = _find_media_name(data) or "<no image>"
    if tracks := [value for value in values if isinstance(value, dict) and "sequence" in value]:
        return read_tracks(path, location, name, tracks)
    annotation = Annotation(path, name, is_explicit=not values)
    with annotation.capture_error(location):
        labels = []
        for region in map(_Region.model_validate, values):
            for choice in region.choices:
                annotation.add_tag(choice)
            if coordinates := _get_coordinates(region, location):
                image_size = (region.original_width, region.original_height)
                labels += [
                    Label(location, name, coordinates, image_size) for name in region.names or [""]
                ]
            elif region.x is not None:
                annotation.skipped_shapes.append("keypoint")
            elif region.names:
                annotation.skipped_shapes.append("unknown")
        # With separate <Rectangle> and <Labels> controls, a region is repeated with its class.
        named_shapes = [label.coordinates for label in labels if label.class_name]
        annotation.labels = [
            label for label in labels if label.class_name or label.coordinates not in named_shapes
        ]
    return [annotation]


def _get_coordinates(region: _Region, location: str) -> list[float] | None:
    scale_x = region.original_width / 100
    scale_y = region.original_height / 100
    if region.rle:
        return _get_brush_bounds(region.rle, region.original_width, location)
    if region.points is not None:
        values = [value for x, y in region.points for value in (x * scale_x, y * scale_y)]
        return validate_polygon(values, location)
    if region.x is None or region.y is None:
        return None
    x = region.x * scale_x
    y = region.y * scale_y
    if region.radius_x is not None and region.radius_y is not None:
        radii = (region.radius_x * scale_x, region.radius_y * scale_y)
        return get_ellipse_bounds((x, y), radii, region.rotation or 0)
    if region.width is None or region.height is None:  # A keypoint has only a width.
        return None
    box_xyxy = [x, y, x + region.width * scale_x, y + region.height * scale_y]
    return rotate_box(box_xyxy, region.rotation or 0, pivot=(x, y))


def _get_brush_bounds(rle: Sequence[int], width: int, location: str) -> list[float]:
    """Decode a brush mask: a bit stream of run-length encoded RGBA values."""
    bits = io.StringIO("".join(f"{byte:08b}" for byte in rle))

    def read_bits(count: int) -> int:
        return int(bits.read(count), 2)

    try:
        values = np.zeros(min(read_bits(32), 4 * MAX_PIXELS), bool)
        value_bits = read_bits(5) + 1
        length_bits = [read_bits(4) + 1 for _ in range(4)]
        start = 0
        while start < len(values):
            is_run = read_bits(1)
            length = read_bits(length_bits[read_bits(2)]) + 1
            run = [read_bits(value_bits) for _ in range(1 if is_run else length)]
            values[start : start + length] = run
            start += length
        rows, columns = np.nonzero(values.reshape(-1, width, 4)[..., 3])
    except ValueError as error:
        raise DataError(f"{location}: the brush mask's run-length encoding is corrupt.") from error
    if not rows.size:
        return [0, 0]
    return [int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1]
