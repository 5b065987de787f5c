"""Transfer of audio to a new video, in sync with the times of the video reader's frames.

It is always encoded again: players accept AAC in every output container, it can be cut at any
sample, and no tag of the input can pass through raw samples.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, suppress
from fractions import Fraction
from itertools import chain, groupby
from typing import NamedTuple

import av
from av.container import InputContainer, OutputContainer
from av.filter import Graph

from surgsynth.io.video.decoder import StreamDecoder

SAMPLE_RATE = 48_000
CHANNEL_BIT_RATE = 96_000
MAX_DRIFT_SECONDS = 0.02
"""If timestamps and sample counts differ by more, silence is inserted or samples are dropped."""
_AAC_FRAME_SIZE = 1024


class AudioTrack(NamedTuple):
    open_video: Callable[[], AbstractContextManager[tuple[InputContainer, av.VideoStream]]]
    track_index: int
    channel_count: int
    """Of the output: 1 or 2."""
    offset: float
    """The time in its own video that is time 0 in the output."""

    @property
    def layout(self) -> str:
        return "mono" if self.channel_count == 1 else "stereo"

    def iter_frames(self, start_time: float) -> Generator[av.AudioFrame]:
        """Yield frames without gaps from `start_time`, at `SAMPLE_RATE`."""
        next_pts = round(start_time * SAMPLE_RATE)
        # A filter graph has one input format, which a broadcast stream may change.
        for _, frames in groupby(self._decode_frames(start_time), _get_format):
            for frame in self._resample_frames(frames, next_pts):
                frame.pts = next_pts
                frame.time_base = Fraction(1, SAMPLE_RATE)
                next_pts += frame.samples
                yield frame

    def _decode_frames(self, start_time: float) -> Iterator[av.AudioFrame]:
        with self.open_video() as (container, video_stream):
            stream = container.streams.audio[self.track_index]
            for seconds, frame in StreamDecoder(container, video_stream).iter_audio_frames(stream):
                frame.time_base = Fraction(1, frame.sample_rate)
                frame.pts = round((seconds - self.offset) * frame.sample_rate)
                if frame.pts + frame.samples > start_time * frame.sample_rate:
                    yield frame

    def _resample_frames(
        self, frames: Iterator[av.AudioFrame], first_pts: int
    ) -> Iterator[av.AudioFrame]:
        first_frame = next(frames)
        format_name, layout, rate = _get_format(first_frame)
        graph = Graph()
        graph.link_nodes(
            graph.add_abuffer(
                format=format_name, layout=layout, sample_rate=rate, time_base=Fraction(1, rate)
            ),
            graph.add(
                "aresample",
                f"async=1:min_hard_comp={MAX_DRIFT_SECONDS}"
                f":first_pts={first_pts * rate // SAMPLE_RATE}",
            ),
            graph.add("aformat", f"f=fltp:r={SAMPLE_RATE}:cl={self.layout}"),
            graph.add("abuffersink"),
        ).configure()
        graph.set_audio_frame_size(_AAC_FRAME_SIZE)
        for frame in chain([first_frame], frames, [None]):
            graph.push(frame)
            with suppress(av.BlockingIOError, av.EOFError):
                while isinstance(resampled := graph.pull(), av.AudioFrame):
                    yield resampled


class AudioEncoder:
    """Writes a track as the video advances, so that it starts and ends with the video."""

    def __init__(self, container: OutputContainer, track: AudioTrack, start_time: float) -> None:
        self._container = container
        self._stream = container.add_stream("aac", SAMPLE_RATE, layout=track.layout)
        self._stream.codec_context.bit_rate = CHANNEL_BIT_RATE * track.channel_count
        self._frames = track.iter_frames(start_time)
        self._time = start_time

    def write_until(self, seconds: float) -> None:
        while self._time < seconds and (frame := next(self._frames, None)):
            self._time += frame.samples / SAMPLE_RATE
            self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        self._frames.close()
        self._container.mux(self._stream.encode(None))


def _get_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate
