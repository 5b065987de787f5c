"""Selection of the frames that a translator is evaluated on."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.data.sources import FrameSource
from surgsynth.io.video import get_interval_index
from surgsynth.utils.sequences import subsample_evenly


def select_held_out_sources(sources: Sequence[FrameSource]) -> list[FrameSource]:
    """Return the test split, or else the validation split, or else all sources."""
    splits = ([source for source in sources if source.split == name] for name in ("test", "val"))
    return next(filter(None, splits), list(sources))


def sample_frames(
    sources: Sequence[FrameSource], count: int
) -> Iterator[tuple[LazyFrame, LazyFrame | None]]:
    """Yield about `count` evenly spaced frames, each with the next frame of its video.

    `count` is divided equally between the videos, with all images counted as one video.
    """
    images = [frame for source in sources if not source.video for frame in source.iter_frames()]
    videos = [(source, source.video.duration) for source in sources if source.video]
    count_per_video = max(1, count // (len(videos) + bool(images)))
    yield from ((frame, None) for frame in subsample_evenly(images, count_per_video))
    for source, duration in videos:
        interval = duration / count_per_video or 1
        last_index = -1
        for frame, next_frame in pairwise(chain(source.iter_frames(), [None])):
            if frame and (index := get_interval_index(frame.time or 0, interval)) > last_index:
                last_index = index
                yield frame, next_frame
