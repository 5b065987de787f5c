"""Decoding of a dataset's frames, from image files or videos. Only videos import PyAV."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from surgsynth.core.geometry import get_image_size
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.size import Size
from surgsynth.core.types import Frame, ImageArray
from surgsynth.io.images import read_image, resize_and_center_crop
from surgsynth.utils.concurrency import map_with_prefetch

if TYPE_CHECKING:
    from surgsynth.io.video.reader import VideoReader

MIN_VIDEO_FRAMES = 100
"""A video is sampled once per second, or more often if that gives fewer frames than this."""

ResizeFunction = Callable[[ImageArray, Size], ImageArray]


def load_frames(
    frames: Sequence[Frame], size: Size | None, resize: ResizeFunction = resize_and_center_crop
) -> Iterator[ImageArray]:
    """Decode on several threads, with bounded memory. A video's frames must be in time order."""
    loaders = _iter_loaders(frames)
    return map_with_prefetch(lambda load: resize(load(), size) if size else load(), loaders)


def load_frame(frame: Frame) -> ImageArray:
    """Decode one frame. For consecutive frames of a video, `load_frames` is faster."""
    if frame.time is None:
        return read_image(frame.path)
    modified_time = frame.path.stat().st_mtime_ns if frame.path.exists() else 0
    return _load_left_image(_get_cached_reader(frame.path, modified_time).read_frame(frame.time))


def list_video_frames(path: Path) -> tuple[list[Frame], list[str]]:
    """Return a video's dataset frames and warnings. A stereo video gives its left view."""
    video = _create_reader(path)
    frames = video.iter_frames(get_default_interval(video.duration))
    first = next(frames)
    size = get_image_size(_load_left_image(first))
    times = [first.time, *(frame.time for frame in frames)]
    return [Frame(path, size, time=time) for time in times], video.warnings


def get_default_interval(duration: float) -> float:
    return min(1, duration / MIN_VIDEO_FRAMES) or 1


def _iter_loaders(frames: Sequence[Frame]) -> Iterator[Callable[[], ImageArray]]:
    for path, group in groupby(frames, lambda frame: frame.path):
        times = [frame.time for frame in group]
        if times[0] is None:
            yield from len(times) * [partial(read_image, path)]
            continue
        video = _create_reader(path)
        decoded = video.iter_frames(get_default_interval(video.duration))
        for time in times:
            yield partial(_load_left_image, next(frame for frame in decoded if frame.time == time))


def _load_left_image(frame: LazyFrame) -> ImageArray:
    return frame.load_views()[0].image


def _create_reader(path: Path) -> "VideoReader":
    from surgsynth.io.video.reader import VideoReader

    return VideoReader(path)


@lru_cache(maxsize=16)
def _get_cached_reader(path: Path, modified_time: int) -> "VideoReader":
    """A reader caches its tone mapper, which is slow to build. It keeps no file open."""
    return _create_reader(path)
