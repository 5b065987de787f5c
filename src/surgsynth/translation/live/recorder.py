"""Snapshots and recordings. Each is two files: the original, and the translation."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import av

from surgsynth.core.stereo import MONO, SIDE_BY_SIDE, StereoLayout
from surgsynth.core.yuv import AnyImage, join_images
from surgsynth.errors import OutputError, SurgsynthError
from surgsynth.io.image_writer import encode_png_with_origin
from surgsynth.io.video.writer import open_recording
from surgsynth.translation.live.renderer import POLL_SECONDS, LiveFrame, Renderer
from surgsynth.translation.provenance import encode_synthetic_png, format_video_comment
from surgsynth.utils.filesystem import create_file

VERSIONS = ("original", "translated")
ORIGINAL_COMMENT = "Real footage, recorded by surgsynth. Treat it as patient data if its source is."
MIN_FRAME_INTERVAL = 0.001
"""In seconds. A stream's frames may arrive together, but timestamps must increase."""


def save_snapshot(frame: LiveFrame, directory: Path) -> list[Path]:
    """Write the frame as the PNG that `translate` would write, next to its original."""
    views = frame.source_frame.load_images()
    layout = _get_layout(views)
    original = layout.join_images(views)
    translated = layout.join_images(frame.translator.translate_views(views))
    contents = (
        encode_png_with_origin(original, None),
        encode_synthetic_png(translated, frame.translator.header),
    )
    with _convert_write_errors(directory), ExitStack() as stack:
        paths = _allocate_paths(directory, ".png")
        for path, content in zip(paths, contents, strict=True):
            stack.enter_context(create_file(path)).write_bytes(content)
    return paths


class Recording:
    """Records on a thread, whether or not a page is open, until `stop` or a write error.

    Attributes:
        paths: The original's file and the translation's.
        start_time: The `time.monotonic()` value at the start.
        error: The error that ended the recording, or None.
    """

    def __init__(self, renderer: Renderer, directory: Path) -> None:
        self.start_time = time.monotonic()
        self.error: OutputError | None = None
        self._renderer = renderer
        self._directory = directory
        self._stop_event = threading.Event()
        first_frame = renderer.render_frame(after=renderer.latest_frame.number)
        with _convert_write_errors(directory), ExitStack() as stack:
            self.paths = _allocate_paths(directory, ".mp4")
            comments = (ORIGINAL_COMMENT, format_video_comment(first_frame.translator.header))
            self._writers = [
                stack.enter_context(open_recording(path, _get_layout(first_frame.views), comment))
                for path, comment in zip(self.paths, comments, strict=True)
            ]
            self._resources = stack.pop_all()
        self._thread = threading.Thread(target=self._record_frames, args=(first_frame,))
        self._thread.start()

    @property
    def is_active(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Return once the files are complete."""
        self._stop_event.set()
        self._thread.join()

    def _record_frames(self, first_frame: LiveFrame) -> None:
        try:
            with _convert_write_errors(self._directory), self._resources:
                for frame in self._iter_frames(first_frame):
                    translated = [frame.translated_views[i] for i in range(len(frame.views))]
                    seconds = frame.capture_time - first_frame.capture_time
                    for write, views in zip(self._writers, (frame.views, translated), strict=True):
                        write(seconds, join_images(views, _get_layout(views)))
        except OutputError as error:
            self.error = error

    def _iter_frames(self, frame: LiveFrame) -> Iterator[LiveFrame]:
        yield frame
        last_time = frame.capture_time
        while not self._stop_event.is_set():
            try:
                frame = self._renderer.render_frame(after=frame.number)
            except SurgsynthError:  # the page reports it, and the source reconnects
                self._stop_event.wait(POLL_SECONDS)
                continue
            if frame.capture_time >= last_time + MIN_FRAME_INTERVAL:
                last_time = frame.capture_time
                yield frame


def _get_layout(views: Sequence[AnyImage]) -> StereoLayout:
    return SIDE_BY_SIDE if len(views) == 2 else MONO


def _allocate_paths(directory: Path, suffix: str) -> list[Path]:
    """Return an unused path for each of `VERSIONS`, named by the time."""
    directory.mkdir(parents=True, exist_ok=True)
    timestamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    stems = (f"{timestamp}_{number}" if number > 1 else timestamp for number in count(1))
    pairs = ([directory / f"{stem}_{version}{suffix}" for version in VERSIONS] for stem in stems)
    return next(paths for paths in pairs if not any(path.exists() for path in paths))


@contextmanager
def _convert_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        raise OutputError(f"Cannot write to {directory} ({error.strerror}).") from error
