"""Image sizes, and parsing of the `size` parameter."""

import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from surgsynth.errors import ParameterError

MIN_SIZE = 16
MAX_SIZE = 2048
DEFAULT_SIZE = 256


class Size(NamedTuple):
    """A width and a height in pixels."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def resolve_input_size(
    requested: int | str, frame_sizes: Sequence[Size], max_size: int = MAX_SIZE
) -> Size:
    """Parse `WxH`, or `N` as the longer dimension at the frames' median aspect ratio."""
    match = re.fullmatch(r"(\d{1,9})(?:\s*[x\u00d7]\s*(\d{1,9}))?", str(requested).strip().lower())
    if not match:
        raise ParameterError(f"`size` must be N or WxH, such as 256 or 256x144, not {requested!r}.")
    length = int(match[1])
    if match[2]:
        size = Size(length, int(match[2]))
    else:
        aspect = statistics.median_low(width / height for width, height in frame_sizes)
        size = Size(round(length * min(aspect, 1)), round(length / max(aspect, 1)))
    if min(size) < MIN_SIZE or max(size) > max_size:
        raise ParameterError(
            f"`size={requested!r}` gives {size}, but the width and height must be between "
            f"{MIN_SIZE} and {max_size} pixels."
        )
    return size


def resolve_training_size(
    requested: int | str | None, frame_sizes: Sequence[Size], default_size: int = DEFAULT_SIZE
) -> Size:
    """Default to `default_size`, or to the frames' median size if that is smaller."""
    default = max(MIN_SIZE, min(default_size, statistics.median_low(map(max, frame_sizes))))
    return resolve_input_size(default if requested is None else requested, frame_sizes)
