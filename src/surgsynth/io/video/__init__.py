"""Video reading and writing. Unlike its submodules, this module does not import PyAV."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from surgsynth.core.lazy_frame import LazyFrame

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mxf"),
    *(".mpg", ".mpeg", ".m2v", ".vob", ".mts", ".m2ts", ".ts"),
    *(".dcm", ".dicom", ".dic", ".ima"),
)
LAYOUT_TAG = "stereo_layout"
"""The container tag in which the writer stores the name of the stereo layout."""
OUTPUT_TAG = "surgsynth_output"
"""The container tag that marks a video as derived by surgsynth from other footage."""
OUTPUT_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
"""The FFmpeg muxer for each suffix that the writer supports."""
# With no preamble, a dataset starts with an element of group 0002 or 0008, in either byte order.
_BARE_DICOM_START = re.compile(rb"[\x02\x08]\x00[\x00-\x20]\x00|\x00\x08\x00[\x00-\x20]")


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(132)
    return header[128:] == b"DICM" or bool(_BARE_DICOM_START.match(header))


def is_video(path: Path) -> bool:
    """Check the suffix or, for a name such as `IM0001` or `1.2.840.7`, the DICOM signature."""
    if path.suffix and not path.suffix[1:].isdigit():
        return path.suffix.lower() in VIDEO_SUFFIXES
    return path.name.upper() != "DICOMDIR" and path.is_file() and is_dicom(path)


def is_output_video(path: Path) -> bool:
    """Whether surgsynth wrote the video, as `translate` and `detect --overlay` do.

    False for a file that cannot be opened, so that its reader reports the cause.
    """
    if path.suffix.lower() not in OUTPUT_FORMATS:
        return False
    from surgsynth.io.video.container import read_container_tags

    tags = read_container_tags(path)
    # Videos that version 0.4 translated have only the comment.
    return OUTPUT_TAG in tags or "restyled by surgsynth" in tags.get("comment", "")


def get_interval_index(seconds: float, every: float) -> int:
    """Divide time into intervals of `every`, with a tolerance for Matroska's 1 ms resolution."""
    return math.floor((seconds + 0.0006) / every)


def select_first_per_interval(frames: Iterable[LazyFrame], every: float) -> Iterator[LazyFrame]:
    """Drop each frame that is not in a later interval, or for 0 at a later time, than the last."""
    last_index = -math.inf
    for frame in frames:
        seconds = frame.time or 0
        index = get_interval_index(seconds, every) if every else seconds
        if index > last_index:
            last_index = index
            yield frame


def format_time(seconds: float) -> str:
    """Format as [h:]m:ss[.s]."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    prefix = f"{hours}:{minutes:02d}" if hours else f"{minutes}"
    return f"{prefix}:{tenths / 10:04.1f}".removesuffix(".0")
