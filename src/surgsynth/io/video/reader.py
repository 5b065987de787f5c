"""The video reader. It selects frames by timestamp, and converts them only on demand."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import av
from av.container import InputContainer

from surgsynth.core.lazy_frame import LazyFrame, add_path_to_error
from surgsynth.core.stereo import MONO, StereoLayout, View
from surgsynth.core.types import ImageArray
from surgsynth.errors import DataError
from surgsynth.io.images import MAX_PIXELS
from surgsynth.io.video import is_dicom, select_first_per_interval
from surgsynth.io.video.audio import AudioTrack
from surgsynth.io.video.container import open_video
from surgsynth.io.video.decoder import PacketSkipError, StreamDecoder
from surgsynth.io.video.frame_conversion import FrameConverter

if TYPE_CHECKING:
    from surgsynth.io.video.dicom import DicomFile


class VideoReader:
    """Reads a video or DICOM file. The file is open only during a call or an iteration.

    Attributes:
        period: The nominal seconds per frame. NaN until reading starts.
        end_time: The time of the last frame. NaN until reading finishes.
        warnings: The problems found so far.
    """

    def __init__(
        self, path: Path, layout: StereoLayout | None = None, track_index: int = 0
    ) -> None:
        """If `layout` is None, the file's stereo tag applies, and an untagged file is mono."""
        self.path = path
        self.paths = [path]
        self.period = math.nan
        self.end_time = math.nan
        self.warnings: list[str] = []
        self._layout = layout
        self._track_index = track_index
        self._converter: FrameConverter | None = None

    @cached_property
    def duration(self) -> float:
        """The declared duration in seconds, or 0."""
        dicom = self._dicom
        if dicom and (dicom.frame_times or not dicom.is_stream):
            return dicom.get_frame_time(max(dicom.frame_count, len(dicom.frame_times or ())))
        with open_video(self.path, dicom) as (container, _):
            return (container.duration or 0) / av.time_base

    @property
    def layout(self) -> StereoLayout | None:
        """The requested layout or, once reading has started, the tagged one."""
        return self._converter.layout if self._converter else self._layout

    def iter_frames(self, every: float = 0) -> Iterator[LazyFrame]:
        """Yield the first frame in each interval of `every` seconds, or all frames for 0."""
        frame = None
        for frame in select_first_per_interval(self._read_frames(every), every):
            yield frame
        if frame is None:
            raise DataError(
                f"{self.path} has no frame that can be decoded. It is damaged, or past the limit "
                f"of {MAX_PIXELS // 10**6} megapixels."
            )

    def read_frame(self, seconds: float) -> LazyFrame:
        """Return the frame whose time is `seconds`. If seeking misses it, read from the start."""
        for frames in (self._seek_frames(seconds), self.iter_frames(every=seconds)):
            frame = next((frame for frame in frames if (frame.time or 0) >= seconds), None)
            if frame and frame.time == seconds:
                return frame
        raise DataError(f"{self.path} has no frame at {seconds} seconds.")

    def sample_keyframes(self, max_count: int) -> list[LazyFrame]:
        """Return up to `max_count` evenly spaced keyframes, which are fast to decode."""
        dicom = self._dicom
        if dicom and not dicom.is_stream:
            step = math.ceil(dicom.frame_count / max_count)
            return list(islice(self._read_dicom_frames(dicom), step // 2, None, step))
        frames_by_offset = {}
        with self._open_stream() as (container, stream), suppress(av.FFmpegError):
            codec = stream.codec_context
            codec.thread_type = "SLICE"
            duration_ticks = container.duration or 0
            if not dicom:
                self.duration = duration_ticks / av.time_base
            for index in range(max_count if duration_ticks else 0):
                midpoint = duration_ticks * (2 * index + 1) // (2 * max_count)
                container.seek((container.start_time or 0) + midpoint)
                packets = islice(container.demux(stream), 300)
                packet = next((packet for packet in packets if packet.is_keyframe), None)
                if packet is None or packet.pos in frames_by_offset:
                    continue
                for frame in [*codec.decode(packet), *codec.decode(None)][:1]:
                    lazy_frame = self._wrap_frame(stream, frame.time or 0, 3 * [frame])
                    frames_by_offset[packet.pos] = lazy_frame
        return list(frames_by_offset.values())

    def find_audio_tracks(self, offset: float = 0) -> list[AudioTrack]:
        """Return the tracks that can be decoded. Their time 0 is `offset` in this video."""
        dicom = self._dicom
        if dicom and not dicom.is_stream:
            return []
        with self._open_stream() as (container, _):
            streams = container.streams.audio
            tracks = [
                AudioTrack(self._open_stream, index, min(stream.codec_context.channels, 2), offset)
                for index, stream in enumerate(streams)
                if stream.codec_context and stream.codec_context.channels
            ]
            if len(tracks) < len(streams):
                self.warnings.append(f"{self.path} has audio that cannot be decoded.")
            return tracks

    @cached_property
    def _dicom(self) -> "DicomFile | None":
        with suppress(OSError):  # `open_video` reports it
            if is_dicom(self.path):
                from surgsynth.io.video.dicom import DicomFile  # pydicom is slow to import

                return DicomFile(self.path)
        return None

    def _open_stream(self) -> AbstractContextManager[tuple[InputContainer, av.VideoStream]]:
        return open_video(self.path, self._dicom, self._track_index)

    def _read_frames(self, every: float) -> Iterator[LazyFrame]:
        dicom = self._dicom
        if dicom and not dicom.is_stream:
            yield from self._read_dicom_frames(dicom)
        elif dicom and dicom.frame_times:  # these override the stream's timestamps
            seconds = 0.0
            for frame in self._read_stream(0):
                seconds = dicom.get_frame_time(round((frame.time or 0) / self.period))
                yield frame._replace(time=round(seconds, 6))
            self.end_time = seconds
        else:
            yield from self._read_stream(every)

    def _read_stream(self, every: float) -> Iterator[LazyFrame]:
        try:
            with self._open_stream() as (container, stream):
                decoder = StreamDecoder(container, stream)
                self.period = decoder.period
                for seconds, neighbors in _iter_with_neighbors(decoder.iter_frames(every)):
                    yield self._wrap_frame(stream, seconds, neighbors)
                self.end_time = decoder.end_time
                if damage := decoder.describe_damage():
                    self.warnings.append(f"{self.path} {damage}. Its intact frames are used.")
        except PacketSkipError:
            yield from self._read_stream(0)

    def _seek_frames(self, seconds: float) -> Iterator[LazyFrame]:
        """Yield the frames from a keyframe before `seconds`, or none if seeking is unreliable."""
        if self._dicom:
            return
        with self._open_stream() as (container, stream), suppress(av.FFmpegError):
            decoder = StreamDecoder(container, stream)
            if not decoder.is_seekable:
                return
            # The first frame defines time 0, the orientation and the stereo layout.
            for time, frame in islice(decoder.iter_frames(), 1):
                self._wrap_frame(stream, time, 3 * [frame])
            decoder.seek(seconds - 2 * decoder.period)  # deinterlacing needs the previous frame
            for time, neighbors in _iter_with_neighbors(decoder.iter_frames()):
                yield self._wrap_frame(stream, time, neighbors)

    def _read_dicom_frames(self, dicom: "DicomFile") -> Iterator[LazyFrame]:
        from surgsynth.io.video.dicom_frames import DicomFrames

        def load_views(decode: Callable[[], ImageArray]) -> list[View]:
            return (self._layout or MONO).split_views(View(decode()), dicom.pixel_aspect)

        self.period = self.duration / dicom.frame_count
        frame_count = 0
        for decode in DicomFrames(dicom).iter_decoders():
            seconds = round(dicom.get_frame_time(frame_count), 6)
            self.end_time = seconds
            frame_count += 1
            yield LazyFrame(self.path, seconds, partial(load_views, decode))
        warning = f"{self.path} is truncated: it holds {frame_count} of {dicom.frame_count} frames."
        if frame_count < dicom.frame_count and warning not in self.warnings:
            self.warnings.append(warning)

    def _wrap_frame(
        self, stream: av.VideoStream, seconds: float, neighbors: list[av.VideoFrame]
    ) -> LazyFrame:
        if not self._converter:
            default_aspect = self._dicom.pixel_aspect if self._dicom else 1
            try:
                self._converter = FrameConverter(stream, neighbors[1], self._layout, default_aspect)
            except DataError as error:
                raise add_path_to_error(self.path, error) from error
            self.warnings += [f"{self.path} {warning}" for warning in self._converter.warnings]
        return self._converter.create_lazy_frame(self.path, round(seconds, 6), neighbors)


def _iter_with_neighbors(
    frames: Iterable[tuple[float, av.VideoFrame]],
) -> Iterator[tuple[float, list[av.VideoFrame]]]:
    """Yield each time with [previous, current, next], for deinterlacing. The ends are repeated."""
    pending: list[av.VideoFrame] = []
    pending_seconds = 0.0
    for seconds, frame in frames:
        if pending:
            yield pending_seconds, [*pending, frame]
        pending = [pending[1] if pending else frame, frame]
        pending_seconds = seconds
    if pending:
        yield pending_seconds, [*pending, pending[1]]
