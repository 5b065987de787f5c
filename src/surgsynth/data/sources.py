"""Streaming inputs: any mix of videos, images and cameras, as sources of `LazyFrame`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.lazy_frame import LazyFrame, add_path_to_error
from surgsynth.core.stereo import MONO, TRACKS, StereoLayout, View, parse_stereo_layout
from surgsynth.core.types import Dataset, Frame, Split
from surgsynth.core.yuv import YuvImage
from surgsynth.data.dataset import find_files, open_images, resolve_path
from surgsynth.data.frame_loader import get_default_interval
from surgsynth.data.stereo_pairs import pair_by_name
from surgsynth.errors import DataError, ParameterError, SurgsynthError, format_items
from surgsynth.io.file_index import get_natural_sort_key
from surgsynth.io.images import IMAGE_SUFFIXES, read_image
from surgsynth.io.splits import find_split_in_path, get_case_directories
from surgsynth.io.video import VIDEO_SUFFIXES, is_output_video, is_video
from surgsynth.utils.filesystem import PathLike

if TYPE_CHECKING:  # images must not need PyAV, which a GPU server may lack
    from surgsynth.io.video.capture import CaptureReader
    from surgsynth.io.video.reader import VideoReader
    from surgsynth.io.video.stereo_reader import StereoVideoReader

MAX_ASPECT_MISMATCH = 0.02


@dataclass(frozen=True)
class StereoOptions:
    """The `stereo`, `right`, `right_offset` and `swap_eyes` arguments of a command."""

    layout: StereoLayout | None = None
    right: Path | None = None
    offset: float = 0
    swap: bool = False

    @classmethod
    def from_arguments(
        cls, layout: str | None, right: PathLike | None, offset: float, swap: bool
    ) -> "StereoOptions":
        if layout and right:
            raise ParameterError(
                f"`stereo={layout!r}` conflicts with `right`, which reads the right view from a "
                "separate input. Pass only one of them."
            )
        if offset and not right:
            raise ParameterError(f"`right_offset={offset}` requires `right`, the video to shift.")
        parsed_layout = parse_stereo_layout(layout) if layout else None
        return cls(parsed_layout, Path(right) if right else None, offset, swap)

    def arrange_frame(self, frame: LazyFrame) -> LazyFrame:
        """Apply `arrange_views` when the frame is loaded."""

        def load_yuv_views() -> list[YuvImage]:
            views = frame.load_yuv_views()
            if self.swap:
                return views[::-1] if len(views) == 2 else []  # `load_views` raises for one view
            return views

        return frame._replace(
            load_views=lambda: self.arrange_views(frame.load_views()),
            load_yuv_views=load_yuv_views,
        )

    def arrange_views(self, views: list[View]) -> list[View]:
        """Resize the second view to the size of the first, and swap them if `swap` is set."""
        if len(views) == 1:
            if self.swap:
                raise ParameterError(
                    "The input has one view, so `swap_eyes=True` needs `stereo` or `right`."
                )
            return views
        first, second = views
        size = get_image_size(first.image)
        second_size = get_image_size(second.image)
        aspect_quotient = size.width * second_size.height / (size.height * second_size.width)
        if abs(aspect_quotient - 1) > MAX_ASPECT_MISMATCH:
            raise DataError(f"The two views differ in shape: {size} and {second_size}.")
        views = [first, second._replace(image=resize_image(second.image, size))]
        return views[::-1] if self.swap else views


@dataclass
class FrameSource:
    """A video, a camera or stream, or the images of one directory."""

    path: Path
    root: Path
    """The input directory, or the parent of the input file."""
    stereo: StereoOptions
    video: "VideoReader | StereoVideoReader | CaptureReader | None" = None
    image_frames: Sequence[Frame] = ()
    split: Split | None = None
    subdirectories: tuple[str, ...] = ()
    """The directories between `root` and `path`, except layout ones such as `images`."""

    @classmethod
    def from_capture(
        cls, name: str, stereo: StereoOptions, options: Mapping[str, str] | None = None
    ) -> "FrameSource":
        """Create the source for one camera or stream. `options` are FFmpeg input options.

        Each call of `iter_frames` reopens the input. `stereo.right` is not read: create a mono
        source for each of two cameras.
        """
        from surgsynth.io.video.capture import CaptureReader

        reader = CaptureReader(name, stereo.layout, options or {})
        return cls(reader.path, reader.path, stereo, reader)

    @property
    def name(self) -> str:
        """The path, or the URL without credentials, for messages."""
        return getattr(self.video, "name", str(self.path))

    @property
    def frame_paths(self) -> list[Path]:
        """The distinct values of `LazyFrame.source`."""
        return [self.path] if self.video else [frame.path for frame in self.image_frames]

    @property
    def all_paths(self) -> list[Path]:
        """`frame_paths`, followed by the files of the right views."""
        if self.video:
            return self.video.paths
        return self.frame_paths + [frame.right.path for frame in self.image_frames if frame.right]

    def estimate_frame_count(self, every: float) -> int | None:
        """Estimate the length of `iter_frames(every)`. Return None if it is unknown."""
        if not self.video:
            return len(self.image_frames)
        interval = every or self.video.period
        return (math.ceil(self.video.duration / interval) or None) if interval > 0 else None

    def iter_frames(self, every: float = 0) -> Iterator[LazyFrame]:
        """Yield all images, or a video's first frame in each interval of `every` seconds."""
        if self.video:
            return map(self._wrap_video_frame, self.video.iter_frames(every))
        return map(self._wrap_image_frame, self.image_frames)

    def iter_dataset_frames(self) -> Iterator[LazyFrame]:
        """Yield the frames that `open_dataset` selects."""
        return self.iter_frames(get_default_interval(self.video.duration) if self.video else 0)

    def sample_keyframes(self, max_count: int) -> list[LazyFrame]:
        """Return up to `max_count` evenly spaced frames for each image size."""
        if self.video:
            return list(map(self._wrap_video_frame, self.video.sample_keyframes(max_count)))
        frames_by_size = defaultdict(list)
        for frame in self.image_frames:
            frames_by_size[frame.size].append(frame)
        return [
            self._wrap_image_frame(frame)
            for frames in frames_by_size.values()
            for frame in frames[:: math.ceil(len(frames) / max_count)]
        ]

    def _wrap_video_frame(self, frame: LazyFrame) -> LazyFrame:
        view_paths = self._arrange_paths(self.all_paths)
        return self.stereo.arrange_frame(frame)._replace(view_paths=view_paths)

    def _wrap_image_frame(self, frame: Frame) -> LazyFrame:
        def load_views() -> list[View]:
            views = [View(read_image(view.path), view.boxes) for view in frame.views]
            if not frame.right:
                views = (self.stereo.layout or MONO).split_views(views[0])
            return self.stereo.arrange_views(views)

        view_paths = self._arrange_paths([view.path for view in frame.views])
        return LazyFrame(frame.path, None, load_views, frame, view_paths)

    def _arrange_paths(self, paths: list[Path]) -> tuple[Path, ...]:
        return tuple(paths[::-1] if self.stereo.swap else paths) if len(paths) == 2 else ()


@dataclass
class SourceSet:
    """The sources in a command's inputs."""

    sources: list[FrameSource] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)
    """The error message for each file that could not be read."""

    def record_error(self, path: Path, error: SurgsynthError) -> None:
        self.unreadable[path] = str(add_path_to_error(path, error))

    def require_readable(self) -> "SourceSet":
        """Raise if any file is unreadable, for commands whose result a skipped file would alter."""
        if self.unreadable or not self.sources:
            raise DataError(" ".join([*self.unreadable.values()][:3] or self.warnings))
        return self

    def collect_warnings(self) -> list[str]:
        """Return `warnings` and those of the videos that have been read, without duplicates."""
        warnings = list(self.warnings)
        for source in self.sources:
            warnings += source.video.warnings if source.video else []
        return list(dict.fromkeys(warnings))


def check_interval(every: float) -> None:
    if not 0 <= every < math.inf:
        raise ParameterError(f"`every` must be in seconds, or 0 for every frame, not {every}.")


def find_sources(inputs: Sequence[PathLike], stereo: StereoOptions) -> SourceSet:
    """Find the sources in any mix of videos, images, directories and labelled datasets."""
    paths = list(dict.fromkeys(resolve_path(path) for path in inputs))
    builder = _SourceSetBuilder(stereo)
    if stereo.right:
        builder.add_pair(paths, resolve_path(stereo.right))
        return builder.result
    images_by_directory = defaultdict(list)
    for path in paths:
        if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
            images_by_directory[path.parent].append(path)
        elif path.is_dir() or path.suffix.lower() in (".yaml", ".yml"):
            image_count = builder.add_images(path)
            builder.add_videos(path, has_images=image_count > 0)
        else:
            builder.add_video(path, path.parent)
    for directory, images in images_by_directory.items():
        builder.add_images(directory, images)
    return builder.result


class _SourceSetBuilder:
    def __init__(self, stereo: StereoOptions) -> None:
        self.result = SourceSet()
        self._stereo = stereo
        self._visited: set[Path] = set()

    def add_pair(self, paths: Sequence[Path], right: Path) -> None:
        if len(paths) != 1 or paths[0].is_dir() != right.is_dir() or paths[0].samefile(right):
            raise ParameterError(
                f"`right` is {right}, but must be the right view of a single input: another video "
                "for a video, or another directory for a directory."
            )
        left = paths[0]
        if left.is_file() and left.suffix.lower() not in IMAGE_SUFFIXES:
            from surgsynth.io.video.stereo_reader import StereoVideoReader

            video = StereoVideoReader(left, right, self._stereo.offset)
            self.result.sources.append(FrameSource(left, left.parent, self._stereo, video))
            return
        left_dataset = self._open_view(left)
        left_frames = left_dataset.frames
        right_frames = self._open_view(right).frames
        pairs = pair_by_name(left_frames, right_frames)
        if left.is_file() and left_frames and right_frames:
            pairs = [replace(left_frames[0], right=right_frames[0])]
        if not pairs:
            raise DataError(f"{left} and {right} contain no images of the same name.")
        if unpaired_count := len(left_frames) + len(right_frames) - 2 * len(pairs):
            self.result.warnings.append(f"{unpaired_count} images are unpaired and are skipped.")
        self._add_dataset(replace(left_dataset, frames=tuple(pairs)))

    def add_images(self, path: Path, image_paths: Sequence[Path] | None = None) -> int:
        """Return the number of frames in `path`."""
        try:
            dataset = open_images(path, image_paths, self.result.unreadable)
        except SurgsynthError as error:
            self.result.record_error(path, error)
            return 0
        self._add_dataset(dataset)
        return len(dataset.frames)

    def add_videos(self, directory: Path, has_images: bool) -> None:
        if not directory.is_dir():
            return
        videos = find_files(directory, is_video)
        outputs = list(filter(is_output_video, videos))
        if outputs and (has_images or len(outputs) < len(videos)):
            videos = [video for video in videos if video not in outputs]
            names = format_items((video.relative_to(directory) for video in outputs), max_count=3)
            self.result.warnings.append(
                f"Skipped videos in {directory} that surgsynth wrote: {names}. "
                "To read one, pass its path as an input."
            )
        for video in sorted(videos, key=get_natural_sort_key):
            self.add_video(video, directory)
        has_sources = any(source.root == directory for source in self.result.sources)
        has_errors = any(path.is_relative_to(directory) for path in self.result.unreadable)
        if not (has_sources or has_errors or videos):
            self.result.warnings.append(
                f"{directory} holds no footage that is not in another input. Videos end in "
                f"{format_items(VIDEO_SUFFIXES, 20)}, and images in {format_items(IMAGE_SUFFIXES)}."
            )

    def add_video(self, path: Path, root: Path) -> None:
        if not self._mark_visited(path):
            return
        from surgsynth.io.video.reader import VideoReader
        from surgsynth.io.video.stereo_reader import StereoVideoReader

        layout = self._stereo.layout
        video = StereoVideoReader(path, path) if layout == TRACKS else VideoReader(path, layout)
        split = find_split_in_path(path, root)
        subdirectories = get_case_directories(path, root)
        source = FrameSource(path, root, self._stereo, video, (), split, subdirectories)
        self.result.sources.append(source)

    def _open_view(self, path: Path) -> Dataset:
        if path.is_dir():
            return open_images(path, None, self.result.unreadable)
        return open_images(path.parent, [path], self.result.unreadable)

    def _add_dataset(self, dataset: Dataset) -> None:
        result = self.result
        result.warnings += dataset.notes
        result.classes += [name for name in dataset.classes if name not in result.classes]
        groups = defaultdict(list)
        for frame in sorted(dataset.frames, key=lambda frame: get_natural_sort_key(frame.path)):
            if self._mark_visited(frame.path):
                split = frame.split if dataset.has_splits else None
                groups[frame.path.parent, split].append(frame)
        root = dataset.root
        for (directory, split), frames in groups.items():
            names = get_case_directories(frames[0].path, root, is_stereo=bool(frames[0].right))
            source = FrameSource(directory, root, self._stereo, None, frames, split, names)
            result.sources.append(source)

    def _mark_visited(self, path: Path) -> bool:
        """Return whether `path` is new. A file that is added twice could end up in two splits."""
        visited_count = len(self._visited)
        self._visited.add(path.resolve())
        return len(self._visited) > visited_count
