"""The item type of every streaming input: videos, DICOM files, cameras and image directories."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from surgsynth.core.stereo import View
from surgsynth.core.types import Frame, ImageArray
from surgsynth.core.yuv import YuvImage
from surgsynth.errors import SurgsynthError


class LazyFrame(NamedTuple):
    """A mono or stereo frame whose images are loaded on demand, on any thread."""

    source: Path
    """The video or image file. For a pair of files, the first one."""
    time: float | None
    """Seconds from the start of a video, `time.monotonic()` at capture, or None for an image."""
    load_views: Callable[[], list[View]]
    """Loads one view, or the left and the right view."""
    image_frame: Frame | None = None
    """The dataset's frame, if `source` is an image."""
    view_paths: tuple[Path, ...] = ()
    """The files of the left and the right view, if the views are stored separately."""
    load_yuv_views: Callable[[], list[YuvImage]] = list
    """Loads the same views without conversion to RGB, or none if their format requires it."""

    def load_images(self) -> list[ImageArray]:
        """Return the image of each view. The message of an error includes `source`."""
        try:
            return [view.image for view in self.load_views()]
        except SurgsynthError as error:
            raise add_path_to_error(self.source, error) from error

    def pair_with(self, right: "LazyFrame") -> "LazyFrame":
        """Return a stereo frame whose left view is this mono frame."""

        def load_yuv_views() -> list[YuvImage]:
            views = self.load_yuv_views() + right.load_yuv_views()
            return views if len(views) == 2 and views[0].y.shape == views[1].y.shape else []

        return self._replace(
            load_views=lambda: self.load_views() + right.load_views(),
            load_yuv_views=load_yuv_views,
        )

    def get_view_path(self, view_name: str | None) -> Path:
        return self.view_paths[view_name == "right"] if self.view_paths else self.source


def add_path_to_error(path: Path, error: SurgsynthError) -> SurgsynthError:
    """Prefix the message with `path`, unless it already includes it."""
    return error if str(path) in str(error) else type(error)(f"{path}: {error}")
