"""Threads that read live inputs, and reconnect when an input is lost.

The `time` of every frame here is its `time.monotonic()` value at capture.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Self

from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.stereo import MONO
from surgsynth.data.sources import FrameSource, StereoOptions, find_sources
from surgsynth.errors import DataError, ParameterError, ResourceError, SurgsynthError
from surgsynth.io.video.capture import is_capture
from surgsynth.translation.live.latest_value import LatestValue

RETRY_SECONDS = 0.5
MAX_CAMERA_SKEW_SECONDS = 0.25
MAX_PLAYBACK_LAG_SECONDS = 1.0
"""The playback clock is reset when decoding a file falls this far behind."""


class CaptureThread(threading.Thread):
    def __init__(self, iter_frames: Callable[[], Iterator[LazyFrame]]) -> None:
        super().__init__(daemon=True)
        self._iter_frames = iter_frames
        self.stop_event = threading.Event()
        self.latest_frame: LatestValue[LazyFrame] = LatestValue()
        self.last_error: SurgsynthError | None = None

    def run(self) -> None:
        while not self.stop_event.is_set():
            try:
                for frame in self._iter_frames():
                    self.latest_frame.put(frame)
                    self.last_error = None
                    if self.stop_event.is_set():
                        return
            except SurgsynthError as error:
                self.last_error = error
                self.stop_event.wait(RETRY_SECONDS)


class LiveSource:
    """A video file, a camera or stream, or one camera or stream per view."""

    def __init__(
        self, name: str, stereo: StereoOptions, right: str | None, options: Mapping[str, str]
    ) -> None:
        self._stereo = stereo
        self._last_version = 0
        names = [name, right] if right else [name]
        is_live = [
            is_capture(input_name) and not Path(input_name).is_file() for input_name in names
        ]
        if not any(is_live):
            self._threads = [CaptureThread(partial(_play_video, Path(name), stereo))]
        elif all(is_live) and not stereo.offset:
            per_input = StereoOptions(MONO) if right else stereo
            sources = [FrameSource.from_capture(address, per_input, options) for address in names]
            self._threads = [CaptureThread(partial(_read_capture, source)) for source in sources]
        else:
            raise ParameterError(
                "A camera or stream can only be paired with a live `right`, without `right_offset`."
            )

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        for thread in self._threads:
            thread.stop_event.set()
        for thread in self._threads:
            thread.join()

    @property
    def last_error(self) -> SurgsynthError | None:
        return next(filter(None, (thread.last_error for thread in self._threads)), None)

    def wait_for_frame(self, timeout: float) -> LazyFrame | None:
        """Return the latest unread frame. Return None on timeout, or if a camera is stale."""
        entry = self._threads[0].latest_frame.wait_for_update(self._last_version, timeout)
        if not entry:
            return None
        self._last_version, left = entry
        if len(self._threads) == 1:
            return left
        entry = self._threads[1].latest_frame.wait_for_update(0, timeout)
        if not entry:
            return None
        _, right = entry
        earlier, later = sorted(frame.time or 0 for frame in (left, right))
        if later - earlier > MAX_CAMERA_SKEW_SECONDS:
            return None
        return self._stereo.arrange_frame(left.pair_with(right))._replace(time=earlier)


def _read_capture(source: FrameSource) -> Iterator[LazyFrame]:
    yield from source.iter_frames()
    raise ResourceError(f"{source.name} has ended.")


def _play_video(path: Path, stereo: StereoOptions) -> Iterator[LazyFrame]:
    """Yield a file's frames in real time."""
    source = None if path.is_dir() else find_sources([path], stereo).require_readable().sources[0]
    if not source or not source.video:
        raise DataError(f"{path} is not a video. For images, use surgsynth translate.")
    start_time = None
    for frame in source.iter_frames():
        now = time.monotonic()
        timestamp = frame.time or 0
        if start_time is None or abs(start_time + timestamp - now) > MAX_PLAYBACK_LAG_SECONDS:
            start_time = now - timestamp
        time.sleep(max(0, start_time + timestamp - now))
        yield frame._replace(time=start_time + timestamp)
    time.sleep(source.video.period)
