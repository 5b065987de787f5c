"""Parsing and validation of `prepare`'s arguments."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from surgsynth.core.geometry import Window
from surgsynth.core.size import Size, resolve_input_size
from surgsynth.core.stereo import StereoLayout
from surgsynth.core.types import SPLITS, Split
from surgsynth.data.sources import check_interval
from surgsynth.errors import ParameterError
from surgsynth.io.file_index import matches_path
from surgsynth.utils.seeds import check_count, check_seed

RegionLike = str | Sequence[float]

DEFAULT_INTERVAL = 1.0
MAX_OUTPUT_SIZE = 8192
MAX_CROP_COUNT = 100
_NUMBER_PATTERN = r"\d{1,9}(?:\.\d*)?"
_TIME_PATTERN = rf"(?:\d+:){{0,2}}{_NUMBER_PATTERN}"
_RANGE_PATTERN = rf"(?:(.+)@)?\s*({_TIME_PATTERN})?\s*[-\u2013]\s*({_TIME_PATTERN}|end)?"


class Region(NamedTuple):
    """X, Y, WIDTH and HEIGHT in one view's upright frame, each in pixels or percent."""

    parameter: str
    fields: list[str]

    @classmethod
    def parse(cls, region: RegionLike, parameter: str) -> "Region":
        fields = _split_fields(region)
        is_numeric = all(re.fullmatch(f"{_NUMBER_PATTERN}%?", field) for field in fields)
        if len(fields) != 4 or not is_numeric:
            raise ParameterError(
                f"`{parameter}` must be X,Y,WIDTH,HEIGHT in pixels or percent, such as "
                f"0,0,100%,60, not {region!r}."
            )
        return cls(parameter, fields)

    def to_window(self, frame_size: Size) -> Window:
        """Convert to pixels, clipped to a frame of `frame_size`."""
        x, y, width, height = (
            float(field[:-1]) * length / 100 if field.endswith("%") else float(field)
            for field, length in zip(self.fields, [*frame_size, *frame_size], strict=True)
        )
        right = min(frame_size.width, round(x + width))
        bottom = min(frame_size.height, round(y + height))
        window = Window(round(x), round(y), right - round(x), bottom - round(y))
        if min(window.size) <= 0:
            raise ParameterError(
                f"`{self.parameter}={','.join(self.fields)!r}` covers no pixel of a {frame_size} "
                "frame. In stereo, the coordinates are relative to one view."
            )
        return window


class TimeRange(NamedTuple):
    """A time range in seconds, of the named video or of every video."""

    video: str | None
    start: float
    end: float

    @classmethod
    def parse(cls, text: str) -> "TimeRange":
        match = re.fullmatch(_RANGE_PATTERN, text.strip())
        if match and (match[2] or match[3]):
            start = _parse_time(match[2] or "0")
            end = math.inf if match[3] in (None, "end") else _parse_time(match[3])
            if start <= end:
                return cls(match[1] and match[1].strip(), start, end)
        raise ParameterError(
            "`exclude` must be [VIDEO@]START-END, such as 0-90 or case1.mp4@12:30-end, "
            f"not {text!r}."
        )

    def matches_video(self, path: Path) -> bool:
        return self.video is None or matches_path(path, self.video)


@dataclass(frozen=True)
class PrepareOptions:
    """The parsed arguments of `prepare` that control frame extraction."""

    every: float
    count: int | None
    size: int | str | None
    keep_all: bool
    keep_text: bool
    crop: Region | None
    masks: Sequence[Region]
    excluded_ranges: Sequence[TimeRange]
    crop_count: int
    crop_scale: float
    output_layout: StereoLayout | None
    seed: int

    def __post_init__(self) -> None:
        check_seed(self.seed)
        if self.size is not None:
            resolve_input_size(self.size, [Size(1, 1)], MAX_OUTPUT_SIZE)
        check_interval(self.every)
        if self.count is not None:
            check_count(self.count)
        if not 0 <= self.crop_count <= MAX_CROP_COUNT:
            raise ParameterError(f"`crops` must be 0 to {MAX_CROP_COUNT}, not {self.crop_count}.")
        if not 0 < self.crop_scale <= 1:
            raise ParameterError(f"`crop_scale` must be in (0, 1], not {self.crop_scale}.")


def parse_split_fractions(split: str | Sequence[float]) -> dict[Split, float]:
    """Normalize the TRAIN,VAL,TEST weights to fractions, and omit the splits of weight 0."""
    fields = [field.removesuffix("%") for field in _split_fields(split)]
    weights = [float(field) for field in fields if re.fullmatch(_NUMBER_PATTERN, field)]
    if not 1 <= len(weights) == len(fields) <= len(SPLITS) or not weights[0]:
        raise ParameterError(f"`split` must be TRAIN,VAL,TEST, such as 70,15,15, not {split!r}.")
    total = sum(weights)
    return {name: weight / total for name, weight in zip(SPLITS, weights, strict=False) if weight}


def _split_fields(value: str | Sequence[float]) -> list[str]:
    return re.split(r"[\s,;:/]+", value.strip()) if isinstance(value, str) else [*map(str, value)]


def _parse_time(text: str) -> float:
    """Convert [[HOURS:]MINUTES:]SECONDS to seconds."""
    return sum(float(field) * 60**power for power, field in enumerate(reversed(text.split(":"))))
