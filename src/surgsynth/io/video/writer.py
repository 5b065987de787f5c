"""The H.264 video writer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from surgsynth.core.stereo import MONO, StereoLayout, View
from surgsynth.core.yuv import AnyImage, YuvImage
from surgsynth.errors import DataError, ParameterError, format_items
from surgsynth.io.video import LAYOUT_TAG, OUTPUT_FORMATS, OUTPUT_TAG
from surgsynth.io.video.audio import AudioEncoder, AudioTrack
from surgsynth.io.video.frame_conversion import SWSCALE_FLAGS, create_video_frame
from surgsynth.utils.filesystem import create_file

WriteFrame = Callable[[float, AnyImage], None]

FRAGMENT_SECONDS = 0.5
"""A recording loses about this much if its process is killed."""
_TIME_BASE = Fraction(1, 90_000)
_BT709 = 1  # FFmpeg's AVColorSpace
_H264_FRAME_PACKINGS = {"checkerboard": 0, "columns": 1, "rows": 2, "horizontal": 3, "vertical": 4}
_MATROSKA_STEREO_MODES = {
    "checkerboard": "checkerboard_lr",
    "columns": "col_interleaved_lr",
    "rows": "row_interleaved_lr",
    "horizontal": "left_right",
    "vertical": "top_bottom",
}
# Rate control by `crf` takes two fifths of the time of this preset.
_FAST_OPTIONS = {"preset": "ultrafast", "qp": "19"}
_COMPACT_OPTIONS = {"preset": "veryfast", "crf": "17"}
_INTERLEAVED_QUANTIZER = "10"
"""x264 treats interleaved views as high-frequency texture, which it would quantize coarsely."""


def write_video(
    path: Path,
    frames: Iterable[tuple[float, Sequence[View]]],
    layout: StereoLayout = MONO,
    *,
    is_output: bool = True,
) -> None:
    """Write (seconds, views) pairs, with the views packed in `layout`."""
    with open_video_writer(path, layout, is_output=is_output) as write_frame:
        for seconds, views in frames:
            write_frame(seconds, layout.join_views(views).image)


@contextmanager
def open_video_writer(
    path: Path,
    layout: StereoLayout = MONO,
    comment: str | None = None,
    *,
    is_output: bool = True,
    audio_tracks: Sequence[AudioTrack] = (),
) -> Iterator[WriteFrame]:
    """Yield `write_frame(seconds, image)`. The file is tagged, and is created atomically.

    Pass `is_output=False` for source footage, which `is_output_video` must not match.
    """
    muxer = OUTPUT_FORMATS.get(path.suffix.lower())
    if not muxer:
        suffixes = format_items(OUTPUT_FORMATS)
        raise ParameterError(f"The name of {path} must end in one of {suffixes}.")
    options = {} if muxer == "matroska" else {"movflags": "use_metadata_tags+faststart"}
    with create_file(path) as staging_path, av.open(staging_path, "w", muxer, options) as container:
        container.metadata.update(_format_tags(layout, comment, is_output))
        encoder = _Encoder(container, layout, audio_tracks)
        yield encoder.write_frame
        if not encoder.flush():
            raise DataError(f"There is no frame to write to {path.name}.")


@contextmanager
def open_recording(path: Path, layout: StereoLayout, comment: str) -> Iterator[WriteFrame]:
    """Like `open_video_writer`, but `path` is a playable MP4 while it is written.

    It is fragmented until the context exits, and then becomes an ordinary MP4.
    """
    options = {
        "movflags": "use_metadata_tags+hybrid_fragmented+empty_moov",
        "frag_duration": str(round(FRAGMENT_SECONDS * av.time_base)),
        "flush_packets": "1",
    }
    path.touch(exist_ok=False)
    with av.open(path.absolute(), "w", "mp4", options) as container:
        container.metadata.update(_format_tags(layout, comment, is_output=True))
        encoder = _Encoder(container, layout, is_live=True)
        yield encoder.write_frame
        encoder.flush()


class _Encoder:
    """Buffers one frame, because a frame's duration depends on the time of the next."""

    def __init__(
        self,
        container: OutputContainer,
        layout: StereoLayout,
        audio_tracks: Sequence[AudioTrack] = (),
        is_live: bool = False,
    ) -> None:
        self._container = container
        self._layout = layout
        self._audio_tracks = audio_tracks
        self._is_live = is_live
        self._stream: av.VideoStream | None = None
        self._audio_encoders: list[AudioEncoder] = []
        self._pending: tuple[float, AnyImage] | None = None
        self._period = 1 / 25

    def write_frame(self, seconds: float, image: AnyImage) -> None:
        if self._pending:
            self._period = seconds - self._pending[0]
            self._encode_frame(*self._pending)
        self._pending = seconds, image

    def flush(self) -> bool:
        """Finish the streams, and return whether there is any frame."""
        if self._pending:
            self._container.mux(self._encode_frame(*self._pending).encode(None))
        for audio_encoder in self._audio_encoders:
            audio_encoder.flush()
        return bool(self._pending)

    def _encode_frame(self, seconds: float, image: AnyImage) -> av.VideoStream:
        frame = create_video_frame(self._pad_image(image))
        if not self._stream:
            self._stream = self._add_stream(frame.width, frame.height)
            self._audio_encoders = [
                AudioEncoder(self._container, track, seconds) for track in self._audio_tracks
            ]
        codec = self._stream.codec_context
        frame = frame.reformat(
            codec.width,
            codec.height,
            codec.pix_fmt,
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            interpolation=SWSCALE_FLAGS,
        )
        frame.pts = round(seconds / _TIME_BASE)
        frame.time_base = _TIME_BASE
        frame.duration = round(self._period / _TIME_BASE)
        self._container.mux(self._stream.encode(frame))
        for audio_encoder in self._audio_encoders:
            audio_encoder.write_until(seconds + self._period)
        return self._stream

    def _pad_image(self, image: AnyImage) -> AnyImage:
        """Repeat the last row or column if their count is odd, which 4:2:0 cannot store."""
        if isinstance(image, YuvImage) or self._layout.is_interleaved:
            return image
        height, width, _ = image.shape
        padding = [(0, height % 2), (0, width % 2), (0, 0)]
        return np.pad(image, padding, "edge") if height % 2 or width % 2 else image

    def _add_stream(self, width: int, height: int) -> av.VideoStream:
        rate = Fraction(1 / self._period).limit_denominator(1001)
        options = self._get_codec_options(width * height)
        stream = self._container.add_stream("libx264", rate, options)
        stereo_mode = _MATROSKA_STEREO_MODES.get(self._layout.packing)
        if stereo_mode and self._container.format.name == "matroska":
            stream.metadata["stereo_mode"] = stereo_mode
        codec = stream.codec_context
        codec.width = width
        codec.height = height
        # Players require 4:2:0, but its one chroma sample per 2x2 block mixes interleaved views.
        codec.pix_fmt = "yuv444p" if self._layout.is_interleaved else "yuv420p"
        codec.colorspace = _BT709
        codec.color_range = ColorRange.MPEG
        codec.color_primaries = ColorPrimaries.BT709
        codec.color_trc = ColorTrc.BT709
        codec.time_base = stream.time_base = _TIME_BASE
        codec.thread_type = "AUTO"
        return stream

    def _get_codec_options(self, pixel_count: int) -> dict[str, str]:
        # From full HD up, `veryfast` dominates the run time, and saves only a third of the size.
        is_fast = self._is_live or pixel_count >= 1920 * 1080
        options = dict(_FAST_OPTIONS if is_fast else _COMPACT_OPTIONS)
        if self._layout.is_interleaved:
            options["qp" if is_fast else "crf"] = _INTERLEAVED_QUANTIZER
        if self._layout.packing in _H264_FRAME_PACKINGS:
            options["x264-params"] = f"frame-packing={_H264_FRAME_PACKINGS[self._layout.packing]}"
        if self._is_live:  # frames inside the encoder are lost with the process
            options |= {"tune": "zerolatency", "g": "30"}
        return options


def _format_tags(layout: StereoLayout, comment: str | None, is_output: bool) -> dict[str, str]:
    tags = {
        LAYOUT_TAG: None if layout == MONO else layout.name,
        OUTPUT_TAG: "1" if is_output else None,
        "comment": comment,
    }
    return {key: value for key, value in tags.items() if value}
