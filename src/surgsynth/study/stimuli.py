"""The images and clips of a study, re-encoded so that only their content differs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from surgsynth.core.geometry import get_image_size
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.size import Size, resolve_input_size
from surgsynth.core.types import Boxes, ImageArray
from surgsynth.data.sources import FrameSource
from surgsynth.errors import DataError
from surgsynth.io.images import resize_and_center_crop
from surgsynth.io.png import encode_png

MAX_DEFAULT_SIZE = 1920
CLIP_FPS = 25
MAX_CLIP_SECONDS = 15.0


@dataclass(frozen=True)
class Scene:
    name: str
    source: FrameSource
    frame: LazyFrame | None
    """The frame of an image. None for a clip."""

    @property
    def boxes(self) -> Boxes | None:
        return self.frame.image_frame.boxes if self.frame and self.frame.image_frame else None

    def get_first_frame(self) -> LazyFrame:
        return self.frame or next(self.source.iter_frames())


@dataclass(frozen=True)
class StimulusFormat:
    """The format of every item, so that no item's format reveals its source."""

    size: Size
    is_stereo: bool
    clip_seconds: float | None
    """None for images."""
    text_mask: np.ndarray | None = None
    """Boolean [height, width]: the pixels that are black in every view of every item."""

    @classmethod
    def from_sources(cls, sources: Sequence[Sequence[Scene]], size: int | str | None) -> Self:
        scenes = [scene for source in sources for scene in source]
        videos = [scene.source.video for scene in scenes if scene.source.video]
        if 0 < len(videos) < len(scenes):
            raise DataError(
                f"{videos[0].paths[0]} is a clip among images, which would unblind it. Use only "
                "clips or only images. surgsynth prepare extracts images from video."
            )
        samples = [source[len(source) // 2].get_first_frame().load_images() for source in sources]
        is_stereo = len(samples[0]) == 2
        min_size = min((get_image_size(views[0]) for views in samples), key=max)
        width, height = resolve_input_size(size or min(max(min_size), MAX_DEFAULT_SIZE), [min_size])
        if not videos:
            return cls(Size(width, height), is_stereo, None)
        seconds = min(MAX_CLIP_SECONDS, *(video.duration or MAX_CLIP_SECONDS for video in videos))
        return cls(Size(width // 2 * 2, height // 2 * 2), is_stereo, seconds)

    def write_scene(self, scene: Scene, path: Path) -> None:
        if scene.frame:
            path.write_bytes(encode_png(self._render_frame(scene.frame)))
            return
        from surgsynth.io.video.writer import open_video_writer  # only clips need PyAV

        with open_video_writer(path) as write_frame:
            for index, image in enumerate(self._resample_clip(scene.source)):
                write_frame(index / CLIP_FPS, image)

    def _resample_clip(self, source: FrameSource) -> Iterator[ImageArray]:
        """Drop or repeat frames to yield `clip_seconds` of video at `CLIP_FPS`."""
        frames = source.iter_frames()
        first_frame = next(frames)
        next_frame = next(frames, None)
        start_time = first_frame.time or 0
        image = self._render_frame(first_frame)
        for index in range(max(1, round((self.clip_seconds or 0) * CLIP_FPS))):
            latest_frame = None
            while next_frame and (next_frame.time or 0) - start_time <= (index + 0.25) / CLIP_FPS:
                latest_frame = next_frame
                next_frame = next(frames, None)
            image = self._render_frame(latest_frame) if latest_frame else image
            yield image

    def _render_frame(self, frame: LazyFrame) -> ImageArray:
        """Return the resized and masked views side by side: [height, view_count * width, 3]."""
        views = frame.load_images()
        if (len(views) == 2) != self.is_stereo:
            mismatch = "mono among stereo" if self.is_stereo else "stereo among mono"
            raise DataError(
                f"{frame.source} is {mismatch} items, which would unblind it. "
                "Store all sources in one layout, and set `stereo` to it."
            )
        images = np.stack([resize_and_center_crop(view, self.size) for view in views])
        if self.text_mask is not None:
            images[:, self.text_mask] = 0
        return np.hstack(list(images))
