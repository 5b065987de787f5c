"""Writing of tracks.csv and motion.csv. An undefined value is an empty cell."""

import math
from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np

from surgsynth.io.tables import open_table_writer
from surgsynth.tracking.results import ToolMotion
from surgsynth.tracking.tracks import Track, merge_points

TRACK_COLUMNS = (
    *("file", "time", "track", "class", "x", "y", "confidence", "interpolated"),
    *("frame", "segment", "speed", "detected_x", "detected_y", "disparity", "camera_moving"),
)


def write_tracks(
    path: Path,
    file_name: str,
    tracks: Sequence[Track],
    camera_motion: Sequence[tuple[float, float]],
) -> None:
    """Lengths are in the input's pixels, whatever the unit of motion.csv."""
    points, track_indices = merge_points(tracks)
    # A time is inside an interval if an odd number of their boundaries precede it.
    camera_flags = np.searchsorted(np.ravel(camera_motion), points["time"]) % 2
    with open_table_writer(path, TRACK_COLUMNS) as write_row:
        for point, track_index, flag in zip(points, track_indices, camera_flags, strict=True):
            track = tracks[track_index]
            frame, time, segment, position, speed, detected, score, disparity = point.item()
            measurements = [
                *(*position.tolist(), score, int(math.isnan(score))),
                *(frame, segment, speed, *detected.tolist(), disparity, flag),
            ]
            identity = file_name, time, track.name, track.class_name
            write_row([*identity, *map(_format_cell, measurements)])


def write_motion(path: Path, tools: Sequence[ToolMotion], unit: str) -> None:
    columns = [field.name.replace("class_name", "class") for field in fields(ToolMotion)]
    with open_table_writer(path, [*columns, "unit"]) as write_row:
        for tool in tools:
            write_row([*map(_format_cell, astuple(tool)), unit])


def _format_cell(value: object) -> object:
    """Round to 6 significant digits, which suits any `scale`."""
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else float(f"{value:.6g}")
