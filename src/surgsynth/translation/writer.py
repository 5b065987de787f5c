"""Translation of frame sources into image and video files."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.stereo import MONO, SIDE_BY_SIDE, StereoLayout
from surgsynth.core.types import ImageArray
from surgsynth.core.yuv import AnyImage, can_pack_planes, join_images
from surgsynth.data.sources import FrameSource
from surgsynth.data.stereo_pairs import VIEW_NAMES
from surgsynth.errors import ParameterError
from surgsynth.io.filenames import FileNamer, get_source_names
from surgsynth.io.video import VIDEO_SUFFIXES
from surgsynth.io.video.writer import open_video_writer
from surgsynth.translation.model import Translator, load_views, translate_images
from surgsynth.translation.provenance import encode_synthetic_png, format_video_comment
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.filesystem import create_file
from surgsynth.utils.progress import track_progress

SEPARATE = StereoLayout("separate", "none")
"""One file per view."""


class TranslationWriter:
    def __init__(
        self, translator: Translator, layout: StereoLayout | None, drop_audio: bool
    ) -> None:
        self._translator = translator
        self._requested_layout = layout
        self._drop_audio = drop_audio
        self.frame_count = 0

    def write_file(self, sources: Sequence[FrameSource], path: Path) -> None:
        """Write the only video or image in `sources` to `path`."""
        source = sources[0]
        is_video = path.suffix.lower() in VIDEO_SUFFIXES
        if len(sources) > 1 or len(source.image_frames) > 1 or is_video != bool(source.video):
            kind = "video" if is_video else "image"
            raise ParameterError(
                f"`out` names one {kind}, {path}, but the input is not one {kind}. "
                "Give a directory."
            )
        if is_video:
            self._write_video(source, path)
            return
        if path.suffix.lower() != ".png":
            raise ParameterError(f"Images are written as PNG, so `out` must end in .png: {path}.")
        frame = next(source.iter_frames())
        images = self._translate_frame(frame, self._resolve_layout(source, frame, SIDE_BY_SIDE))
        paths = _get_view_paths(path) if len(images) == 2 else [path]
        with ExitStack() as stack:
            for image_path, image in zip(paths, images, strict=True):
                content = encode_synthetic_png(image, self._translator.header)
                stack.enter_context(create_file(image_path)).write_bytes(content)
        self.frame_count = 1

    def write_source(self, source: FrameSource, output_paths: Mapping[Path, Path]) -> None:
        """Write each file of `source` to its entry in `output_paths`."""
        if source.video:
            self._write_video(source, output_paths[source.path])
            return

        def write_frame(frame: LazyFrame) -> None:
            path = output_paths[frame.source]
            images = self._translate_frame(frame, self._resolve_layout(source, frame, SEPARATE))
            subdirectories = VIEW_NAMES if len(images) == 2 else [""]
            for subdirectory, image in zip(subdirectories, images, strict=True):
                image_path = path.parent / subdirectory / path.name
                image_path.parent.mkdir(parents=True, exist_ok=True)
                image_path.write_bytes(encode_synthetic_png(image, self._translator.header))

        written = map_with_prefetch(write_frame, source.iter_frames())
        for _ in track_progress(written, source.path.name, len(source.image_frames)):
            self.frame_count += 1

    def _write_video(self, source: FrameSource, path: Path) -> None:
        """Decode, translate and encode on separate threads."""
        frames = source.iter_frames()
        first_frame = next(frames)
        layout = self._resolve_layout(source, first_frame, SIDE_BY_SIDE)
        paths = _get_view_paths(path) if layout == SEPARATE else [path]
        file_layout = MONO if layout == SEPARATE else layout
        comment = format_video_comment(self._translator.header)
        tracks = source.video.find_audio_tracks() if source.video and not self._drop_audio else []
        with ExitStack() as stack:
            writers = [
                stack.enter_context(
                    open_video_writer(video_path, file_layout, comment, audio_tracks=tracks)
                )
                for video_path in paths
            ]
            translated = map_with_prefetch(
                lambda frame: (frame.time or 0, self._translate_video_frame(frame, layout)),
                chain([first_frame], frames),
            )
            total = source.estimate_frame_count(0)
            for timestamp, images in track_progress(translated, source.path.name, total):
                for write_frame, image in zip(writers, images, strict=True):
                    write_frame(timestamp, image)
                self.frame_count += 1

    def _resolve_layout(
        self, source: FrameSource, frame: LazyFrame, two_file_layout: StereoLayout
    ) -> StereoLayout:
        """Default to the input's layout, or to `two_file_layout` if each view has a file."""
        packed_layout = source.video.layout if source.video else source.stereo.layout
        input_layout = two_file_layout if frame.view_paths else packed_layout or MONO
        layout = self._requested_layout or input_layout
        if input_layout == MONO and layout != MONO:
            raise ParameterError(
                f"{frame.source} has one view, but `out_stereo={layout.name!r}` needs two. If it "
                "is stereo, give `stereo` or `right`."
            )
        return layout

    def _translate_frame(self, frame: LazyFrame, layout: StereoLayout) -> list[ImageArray]:
        """Return one image for each output file."""
        views = self._translator.translate_views(frame.load_images()[: 1 if layout == MONO else 2])
        return views if layout == SEPARATE else [layout.join_images(views)]

    def _translate_video_frame(self, frame: LazyFrame, layout: StereoLayout) -> Sequence[AnyImage]:
        """Like `_translate_frame`, but in YUV if the frame and `layout` allow it."""
        if layout.is_half or not can_pack_planes(layout):  # halving may give an odd size
            return self._translate_frame(frame, layout)
        views = load_views(self._translator, frame)[: 1 if layout == MONO else 2]
        views = translate_images(self._translator, views)
        return views if layout == SEPARATE else [join_images(views, layout)]


def allocate_output_paths(sources: Sequence[FrameSource], directory: Path) -> dict[Path, Path]:
    """Map each input file to a unique path in `directory`, with its stem and subdirectories."""
    names = get_source_names(
        {path: source.root for source in sources for path in source.frame_paths}
    )
    namer = FileNamer()
    paths = {}
    for source in sources:
        if source.video:
            paths[source.path] = directory / f"{namer.allocate_source_stem(names[source.path])}.mp4"
        for frame in source.image_frames:
            stem = namer.allocate_stem(_get_relative_stem(names[frame.path], bool(frame.right)))
            paths[frame.path] = directory / f"{stem}.png"
    return paths


def _get_view_paths(path: Path) -> list[Path]:
    return [path.with_stem(f"{path.stem}_{view_name}") for view_name in VIEW_NAMES]


def _get_relative_stem(name: str, is_pair: bool) -> str:
    """Remove the suffix and, for a pair of files, the `left` directory."""
    *directories, file_name = Path(name).parts
    if is_pair:
        directories = [part for part in directories if part.lower() != VIEW_NAMES[0]]
    return Path(*directories, Path(file_name).stem).as_posix()
