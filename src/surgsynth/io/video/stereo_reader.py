"""The reader for stereo video whose views are in two files or two tracks."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.stereo import MONO
from surgsynth.errors import DataError
from surgsynth.io.video.audio import AudioTrack
from surgsynth.io.video.reader import VideoReader


class StereoVideoReader:
    layout = None

    def __init__(self, left: Path, right: Path, offset: float = 0) -> None:
        """Time t in `left` corresponds to time t + `offset` in `right`.

        If `left` and `right` are the same path, its first two video tracks are the views.
        """
        self.path = left
        self.paths = [left, right]
        self.warnings: list[str] = []
        self._offset = offset
        self._left = VideoReader(left, MONO)
        self._right = VideoReader(right, MONO, track_index=int(left == right))

    @property
    def duration(self) -> float:
        return self._left.duration

    @property
    def period(self) -> float:
        return self._left.period

    def iter_frames(self, every: float = 0) -> Iterator[LazyFrame]:
        """Pair each left frame with the nearest right frame, if that is within half a period."""
        right_frames = self._right.iter_frames()
        right = next(right_frames)
        next_right = next(right_frames, None)
        leading_seconds = self._offset - (right.time or 0)
        pair_count = 0
        unpaired_left_count = 0
        for left in self._left.iter_frames(every):
            while next_right and self._get_skew(left, next_right) <= self._get_skew(left, right):
                right = next_right
                next_right = next(right_frames, None)
            if self._get_skew(left, right) <= 0.51 * max(self._left.period, self._right.period):
                pair_count += 1
                yield left.pair_with(right)
            else:
                unpaired_left_count += 1
        if not pair_count:
            raise DataError(
                f"{self.path} and {self._right.path} do not overlap in time with "
                f"`right_offset={self._offset}`."
            )
        deque(right_frames, maxlen=0)  # exhausting the reader sets its `end_time`
        trailing_seconds = self._right.end_time - self._offset - self._left.end_time
        excess_seconds = max(0, leading_seconds) + max(0, trailing_seconds)
        unpaired_counts = (unpaired_left_count, round(excess_seconds / self._right.period))
        self.warnings += [*self._left.warnings, *self._right.warnings]
        for count, path in zip(unpaired_counts, self.paths, strict=True):
            if count:
                self.warnings.append(f"{count} frames of {path} are unpaired and are skipped.")

    def sample_keyframes(self, max_count: int) -> list[LazyFrame]:
        """Pair keyframes by index, so the views of a pair may differ in time."""
        left_frames = self._left.sample_keyframes(max_count)
        return list(map(LazyFrame.pair_with, left_frames, self._right.sample_keyframes(max_count)))

    def find_audio_tracks(self) -> list[AudioTrack]:
        """Return the left file's tracks or, if it has none, the right file's."""
        return self._left.find_audio_tracks() or self._right.find_audio_tracks(self._offset)

    def _get_skew(self, left: LazyFrame, right: LazyFrame) -> float:
        return abs((right.time or 0) - ((left.time or 0) + self._offset))
