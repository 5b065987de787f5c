"""The reader for cameras, capture cards and network streams."""

import math
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import av

from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.stereo import StereoLayout
from surgsynth.errors import DataError, ParameterError, ResourceError, format_items
from surgsynth.io.video import select_first_per_interval
from surgsynth.io.video.audio import AudioTrack
from surgsynth.io.video.frame_conversion import FrameConverter

URL_SCHEMES = ("rtsp", "rtsps", "rtp", "rtmp", "rtmps", "srt", "udp", "tcp", "http", "https")
READ_TIMEOUT_SECONDS = 5.0
_DRIVERS = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}
# By default FFmpeg probes the first five seconds, which adds as much latency.
_STREAM_OPTIONS = {"analyzeduration": "200000", "fpsprobesize": "0"}
# FFmpeg's default of 29.97 is not among the modes of a Mac's camera.
_AVFOUNDATION_OPTIONS = {"framerate": "30"}


def is_capture(name: str) -> bool:
    return bool(re.fullmatch(r"\d+|/dev/.+|video=.+|\w{2,}://.+", name))


def redact_credentials(name: str) -> str:
    """Remove the user, password and query from a URL, so that it can be displayed."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", name)


class CaptureReader:
    """A live input with the interface of `VideoReader`."""

    duration = 0.0
    period = math.nan

    def __init__(self, name: str, layout: StereoLayout | None, options: Mapping[str, str]) -> None:
        """`options` are FFmpeg input options, such as `video_size`."""
        self.layout = layout
        self._address = name
        self._options = dict(options)
        self._driver = None
        if "://" in name:
            if name.split("://")[0].lower() not in URL_SCHEMES:
                schemes = format_items(URL_SCHEMES, 12)
                raise ParameterError(
                    f"{redact_credentials(name)} must begin with one of {schemes}."
                )
            self._options = _STREAM_OPTIONS | self._options
        else:
            self._driver = _DRIVERS.get(sys.platform)
            if name.isdigit() and self._driver == "v4l2":
                self._address = f"/dev/video{name}"
            if self._driver == "avfoundation":
                self._options = _AVFOUNDATION_OPTIONS | self._options
        self.name = redact_credentials(self._address)
        self.path = Path(self.name)
        self.paths = [self.path]
        self.warnings: list[str] = []

    def iter_frames(self, every: float = 0) -> Iterator[LazyFrame]:
        """Open the input and yield frames until it ends. Times are `time.monotonic()` values."""
        frames = self._read_frames()
        return select_first_per_interval(frames, every) if every else frames

    def sample_keyframes(self, max_count: int) -> list[LazyFrame]:
        """Return the next frames, because a live input cannot seek."""
        return list(islice(self._read_frames(), max_count))

    def find_audio_tracks(self) -> list[AudioTrack]:
        """Return none, because only the video of a live input is read."""
        return []

    def _read_frames(self) -> Iterator[LazyFrame]:
        try:
            with av.open(
                self._address, "r", self._driver, self._options, timeout=READ_TIMEOUT_SECONDS
            ) as container:
                if not container.streams.video:
                    raise DataError(f"{self.name} has no video stream.")
                stream = container.streams.video[0]
                stream.codec_context.thread_type = "SLICE"  # frame threading adds latency
                converter = None
                previous = None
                for packet in container.demux(stream):
                    with suppress(av.InvalidDataError):  # reading may start between keyframes
                        for frame in packet.decode():
                            converter = converter or FrameConverter(stream, frame, self.layout)
                            neighbors = [previous or frame, frame, frame]
                            yield converter.create_lazy_frame(
                                self.path, time.monotonic(), neighbors
                            )
                            previous = frame
        except av.ProtocolNotFoundError as error:
            raise ResourceError(
                f"{self.name} cannot be read: the FFmpeg in this PyAV was built without that "
                "protocol, as PyPI's is without SRT. Relay the stream to udp:// or tcp://."
            ) from error
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ResourceError(f"{self.name} cannot be read ({cause}).") from error
