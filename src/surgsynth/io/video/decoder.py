"""Decoding of one video stream into timestamped frames, without the damaged ones."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import av
from av.container import InputContainer
from av.stream import Stream

from surgsynth.io.video import format_time, get_interval_index
from surgsynth.io.video.packet_selection import SelectedPacket, select_packets

MAX_DAMAGE_SECONDS = 10.0
"""Frames count as intact this long after a decoding error, even if no keyframe has followed."""
MAX_GAP_SECONDS = 60.0
"""A larger step in an MPEG stream's timestamps is a discontinuity between two recordings."""
_TS_PACKET_SIZES = (188, 192, 204)
_PROGRESSIVE_FIELD_ORDERS = (0, 1)  # FFmpeg's AVFieldOrder: unknown, progressive


class PacketSkipError(Exception):
    """A keyframe did not decode without the preceding packets, as with gradual intra refresh."""


class StreamDecoder:
    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.period = 1 / float(stream.average_rate or stream.guessed_rate or 25)
        self._container = container
        self._format = container.format.name
        self._stream = stream
        self._codec = stream.codec_context
        self._time_base = float(stream.time_base)
        # AVI files and elementary streams store the decoding order, but no presentation times.
        self._has_pts = stream.start_time is not None and self._format != "avi"
        self._start_timestamp = stream.start_time if self._has_pts else None
        self._max_pts = 0
        self._decoded_time = -math.inf
        self._demuxed_time = 0.0
        self._damage_start = math.inf
        self._damage_times: list[float] = []

    @property
    def is_seekable(self) -> bool:
        """Whether frames keep their times after `seek`. MPEG timestamps may be discontinuous."""
        if self._format == "avi":
            return not self._codec.has_b_frames
        return self._has_pts and self._format.startswith(("mov", "matroska"))

    @property
    def end_time(self) -> float:
        """The time of the last frame, even if it was skipped. Valid after `iter_frames` ends."""
        return max(self._decoded_time, self._to_seconds(self._max_pts))

    def seek(self, seconds: float) -> None:
        """Move to the last keyframe at or before `seconds`."""
        timestamp = (self._start_timestamp or 0) + math.floor(max(0, seconds) / self._time_base)
        self._container.seek(timestamp, stream=self._stream)
        self._decoded_time = -math.inf

    def iter_frames(self, every: float = 0) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield (seconds, frame). It may skip all but the first frame per interval of `every`."""
        packets = self._iter_packets(self._stream)
        if self._is_truncated_transport_stream():
            packets = (packet for packet, _ in pairwise(packets))  # the last is incomplete
        selected: Iterator[SelectedPacket] = map(SelectedPacket, packets)
        if every and self._has_pts and self._codec.field_order in _PROGRESSIVE_FIELD_ORDERS:
            selected = select_packets(
                packets, lambda pts: get_interval_index(self._to_seconds(pts), every)
            )
        for frame in self._decode_packets(selected):
            seconds = self._assign_time(frame)
            if frame.is_corrupt or frame.decode_error_flags:
                self._record_damage(seconds)
            elif seconds >= self._damage_start + (0 if frame.key_frame else MAX_DAMAGE_SECONDS):
                self._damage_start = math.inf
            if seconds < self._damage_start:
                yield seconds, frame

    def iter_audio_frames(self, stream: av.AudioStream) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield (seconds, frame) on the video's clock, without the damaged frames."""
        seconds = 0.0
        for packet in chain(self._iter_packets(stream), [None]):
            with suppress(av.FFmpegError):
                for frame in stream.codec_context.decode(packet):
                    if frame.pts is not None:
                        seconds = float(frame.pts * stream.time_base) + self._to_seconds(0)
                    yield seconds, frame
                    seconds += frame.samples / frame.sample_rate

    def describe_damage(self) -> str | None:
        """Return a phrase to follow the file's name, or None. Valid after `iter_frames` ends."""
        duration = (self._container.duration or 0) / av.time_base
        if self._format == "avi":  # FFmpeg scales its duration to the size of the file
            duration = self._stream.frames * self._time_base
        elif self._container.duration_estimation_method != "stream":
            duration = 0
        if duration - self._demuxed_time > max(0.25, 4 * self.period):
            end_time = max(0, min(self._decoded_time, self._damage_start))
            return f"is truncated: it ends at {format_time(end_time)} of {format_time(duration)}"
        if self._is_truncated_transport_stream():
            return f"is truncated: it ends at {format_time(self.end_time)}"
        if self._damage_times:
            first_time, *later_times = self._damage_times
            suffix = f" and at {len(later_times)} later times" if later_times else ""
            return f"is damaged or truncated at {format_time(first_time)}{suffix}"
        return None

    def _is_truncated_transport_stream(self) -> bool:
        """MPEG-TS declares no duration, and threaded decoders may not flag a partial last frame."""
        file_size = self._container.size or 0
        return self._format == "mpegts" and all(file_size % size for size in _TS_PACKET_SIZES)

    def _iter_packets(self, stream: Stream) -> Iterator["av.Packet[Any]"]:
        """Yield the packets of `stream`, with the video's timestamp discontinuities removed."""
        may_be_discontinuous = self._format in ("mpeg", "mpegts")
        offset = 0
        previous_dts = None
        try:
            for packet in self._container.demux():
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is not None:
                    end_time = float((timestamp + (packet.duration or 0)) * packet.time_base)
                    self._demuxed_time = max(self._demuxed_time, end_time)
                if not packet.size:
                    continue
                is_video = packet.stream_index == self._stream.index
                if is_video and may_be_discontinuous and packet.dts is not None:
                    if previous_dts is not None:
                        gap_seconds = (packet.dts + offset - previous_dts) * self._time_base
                        if not 0 <= gap_seconds < MAX_GAP_SECONDS:
                            expected_dts = previous_dts + round(self.period / self._time_base)
                            offset = expected_dts - packet.dts
                    previous_dts = packet.dts + offset
                if packet.stream_index != stream.index:
                    continue
                if previous_dts is not None and packet.dts is not None:
                    packet.dts += offset  # MPEG streams share one time base
                    packet.pts = None if packet.pts is None else packet.pts + offset
                    if abs(packet.dts - previous_dts) * self._time_base > MAX_GAP_SECONDS:
                        continue  # audio from the other side of a discontinuity
                if is_video and self._has_pts:
                    self._max_pts = max(self._max_pts, packet.pts or 0)
                yield packet
        except av.FFmpegError:
            self._record_damage(self._demuxed_time)

    def _decode_packets(self, packets: Iterator[SelectedPacket]) -> Iterator[av.VideoFrame]:
        expected_pts = None
        for packet, is_requested, follows_gap in packets:
            if follows_gap:
                yield from self._flush_frames(expected_pts)
                expected_pts = packet.pts
            if packet.is_corrupt:
                pts = packet.pts if self._has_pts else None
                self._record_damage(self._demuxed_time if pts is None else self._to_seconds(pts))
                continue
            self._codec.skip_frame = "DEFAULT" if is_requested or packet.is_keyframe else "NONREF"
            try:
                for frame in self._codec.decode(packet):
                    if expected_pts not in (None, frame.pts):
                        raise PacketSkipError
                    expected_pts = None
                    yield frame
            except av.FFmpegError:
                if self._decoded_time >= 0:  # a recording may start between keyframes
                    self._record_damage(self._decoded_time + self.period)
        yield from self._flush_frames(expected_pts)

    def _flush_frames(self, expected_pts: int | None) -> list[av.VideoFrame]:
        frames = []
        with suppress(av.FFmpegError):
            frames = self._codec.decode(None)
        self._codec.flush_buffers()
        if expected_pts is not None and not (frames and frames[0].pts == expected_pts):
            raise PacketSkipError
        return frames

    def _assign_time(self, frame: av.VideoFrame) -> float:
        """Return a strictly increasing time, extrapolated if the timestamp is unusable."""
        timestamp = frame.best_effort_timestamp if self._has_pts else frame.dts
        if self._start_timestamp is None:
            self._start_timestamp = timestamp
        seconds = -math.inf if timestamp is None else self._to_seconds(timestamp)
        if seconds <= self._decoded_time:
            seconds = max(0, self._decoded_time + self.period)
        self._decoded_time = seconds
        return seconds

    def _to_seconds(self, timestamp: int) -> float:
        return (timestamp - (self._start_timestamp or 0)) * self._time_base

    def _record_damage(self, seconds: float) -> None:
        if self._damage_start == math.inf:
            self._damage_times.append(seconds)
        self._damage_start = min(self._damage_start, seconds)
