"""Opening of video containers, without following references to other files or URLs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import av
from av.container import InputContainer
from av.stream import Disposition

from surgsynth.errors import DataError
from surgsynth.io.images import MAX_PIXELS

if TYPE_CHECKING:
    from surgsynth.io.video.dicom import DicomFile

# A playlist named .mp4 would otherwise have FFmpeg open other files, or the network.
_INPUT_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,asf,mxf,mpeg,mpegts,mpegvideo,h264,hevc,mjpeg",
    "protocol_whitelist": "file",
    "max_pixels": str(MAX_PIXELS),
}


@contextmanager
def open_video(
    path: Path, dicom: "DicomFile | None" = None, track_index: int = 0
) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Open the file or the stream inside `dicom`. `track_index` indexes `find_tracks`."""
    with ExitStack() as stack:
        try:
            container = stack.enter_context(_open_container(path, dicom, stack))
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            hint = (
                "An MP4 or MOV that was truncated before its index must be repaired first."
                if path.suffix.lower() in (".mp4", ".m4v", ".mov")
                else "Replace or remove it."
            )
            raise DataError(f"{path} is not a readable video ({cause}). {hint}") from error
        tracks = find_tracks(container)
        if not tracks:
            raise DataError(f"{path} holds no video that can be decoded.")
        if track_index >= len(tracks):
            raise DataError(
                f"{path} has one full-size video track, but `stereo='tracks'` needs two."
            )
        stream = tracks[track_index]
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        stream.codec_context.thread_type = "AUTO"
        yield container, stream


def find_tracks(container: InputContainer) -> list[av.VideoStream]:
    """Return the widest video streams, which excludes previews and cover images."""
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context and Disposition.attached_pic not in stream.disposition
    ]
    max_width = max((stream.codec_context.width for stream in streams), default=0)
    return [stream for stream in streams if stream.codec_context.width == max_width]


def read_container_tags(path: Path) -> dict[str, str]:
    """Return the container's metadata with lowercase keys, or none if it cannot be opened."""
    try:
        with av.open(path, "r", options=_INPUT_OPTIONS | {"probesize": "32"}) as container:
            return {key.lower(): value for key, value in container.metadata.items()}
    except (av.FFmpegError, OSError, ValueError):
        return {}


def _open_container(path: Path, dicom: "DicomFile | None", stack: ExitStack) -> InputContainer:
    if not dicom:
        return av.open(path, "r", options=_INPUT_OPTIONS)
    stream, format_name = dicom.open_stream(stack.enter_context(path.open("rb")))
    return av.open(stream, "r", format_name, _INPUT_OPTIONS | {"framerate": str(dicom.frame_rate)})
