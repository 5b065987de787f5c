"""Stereo layouts: packing two views into one image, and splitting them again."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from surgsynth.core.geometry import Window, get_image_size, resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import Boxes, ImageArray
from surgsynth.errors import DataError, ParameterError


class View(NamedTuple):
    """One view of a stereo frame, or a mono frame."""

    image: ImageArray
    boxes: Boxes | None = None


class StereoLayout(NamedTuple):
    name: str
    packing: Literal[
        "horizontal", "vertical", "rows", "columns", "checkerboard", "tracks", "anaglyph", "none"
    ]
    is_half: bool = False
    """Whether each view is stored at half its width or height."""

    @property
    def is_interleaved(self) -> bool:
        """Whether adjacent pixels belong to different views."""
        return self.packing in ("rows", "columns", "checkerboard")

    @property
    def is_vertical(self) -> bool:
        """Whether the views divide the image's height, rather than its width."""
        return self.packing in ("vertical", "rows")

    def split_views(self, frame: View, pixel_aspect: float = 1) -> list[View]:
        """Return the views with square pixels. Splitting precedes resizing, which mixes them."""
        # An extreme pixel aspect ratio on a half-size frame already accounts for the halving.
        is_halving_tagged = not self.is_interleaved and not 0.55 < pixel_aspect < 1.9
        factor = 2 if self.is_half and not is_halving_tagged else 1
        x_scale, y_scale = (1, factor) if self.is_vertical else (factor, 1)
        views = []
        for image, boxes in self._unpack_views(frame):
            width, height = get_image_size(image)
            size = Size(round(width * x_scale * pixel_aspect), height * y_scale)
            views.append(View(resize_image(image, size), boxes))
        return views

    def join_views(self, views: Sequence[View]) -> View:
        """Pack the left and the right view into one image."""
        if self.packing == "none":
            return views[0]
        (left, left_boxes), (right, right_boxes) = views
        width, height = get_image_size(left)
        if self.packing == "anaglyph":
            return View(_make_anaglyph(left, right), left_boxes)
        if self.packing == "rows":
            image = left.copy()
            image[1::2] = right[1::2]
            return View(image[: height // 2 * 2], left_boxes)
        if self.is_interleaved:
            row_offsets = np.arange(height)[:, None] if self.packing == "checkerboard" else 0
            is_right = (np.arange(width) + row_offsets) % 2 == 1
            return View(np.where(is_right[..., None], right, left)[:, : width // 2 * 2], left_boxes)
        grid = Size(1, 2) if self.is_vertical else Size(2, 1)
        images = [left, right]
        if self.is_half:
            half_size = Size(width // grid.width, height // grid.height)
            images = [resize_image(image, half_size) for image in images]
        image = np.concatenate(images, axis=0 if self.is_vertical else 1)
        if left_boxes is None:
            return View(image)
        # In one view's normalized coordinates, the packed image is a window that extends past it.
        right_window = Window(1 - grid.width, 1 - grid.height, *grid)
        boxes = Window(0, 0, *grid).crop_boxes(left_boxes, Size(1, 1))
        return View(image, boxes + right_window.crop_boxes(right_boxes or (), Size(1, 1)))

    def join_images(self, images: Sequence[ImageArray]) -> ImageArray:
        """Like `join_views`, for views without boxes."""
        return self.join_views([View(image) for image in images]).image

    def _unpack_views(self, frame: View) -> list[View]:
        if self.packing == "none":
            return [frame]
        if self.packing == "tracks":
            raise ParameterError("`stereo='tracks'` requires a video with one track per view.")
        image, boxes = frame
        size = get_image_size(image)
        dimension = "height" if self.is_vertical else "width"
        if getattr(size, dimension) % 2:
            raise DataError(f"A {size} frame cannot be {self.name}: its {dimension} is odd.")
        if self.packing == "rows":
            return [View(image[index::2], boxes) for index in (0, 1)]
        if self.is_interleaved:
            left, right = (image[:, index::2].copy() for index in (0, 1))
            if self.packing == "checkerboard":  # odd rows start with the right view
                left[1::2] = image[1::2, 1::2]
                right[1::2] = image[1::2, 0::2]
            return [View(left, boxes), View(right, boxes)]
        x, y = (0, size.height // 2) if self.is_vertical else (size.width // 2, 0)
        half_size = Size(size.width - x, size.height - y)
        halves = [Window(0, 0, *half_size), Window(x, y, *half_size)]
        return [
            View(half.crop_image(image), boxes and half.crop_boxes(boxes, size)) for half in halves
        ]


MONO = StereoLayout("mono", "none")
ROWS = StereoLayout("rows", "rows", is_half=True)
COLUMNS = StereoLayout("columns", "columns", is_half=True)
CHECKERBOARD = StereoLayout("checkerboard", "checkerboard", is_half=True)
TRACKS = StereoLayout("tracks", "tracks")
ANAGLYPH = StereoLayout("anaglyph", "anaglyph")
SIDE_BY_SIDE = StereoLayout("side-by-side", "horizontal")
LAYOUTS = (
    SIDE_BY_SIDE,
    StereoLayout("half-side-by-side", "horizontal", is_half=True),
    StereoLayout("top-bottom", "vertical"),
    StereoLayout("half-top-bottom", "vertical", is_half=True),
    ROWS,
    COLUMNS,
    CHECKERBOARD,
    MONO,
)
"""The layouts that can be both read and written."""


def parse_stereo_layout(
    name: str, parameter: str = "stereo", extra_layouts: Sequence[StereoLayout] = ()
) -> StereoLayout:
    """Parse the value of `parameter`. Anaglyphs are output only, and tracks are input only."""
    layouts = [*LAYOUTS, ANAGLYPH if parameter == "out_stereo" else TRACKS, *extra_layouts]
    for layout in layouts:
        if layout.name == re.sub(r"[_ ]", "-", name.strip().lower()):
            return layout
    names = ", ".join(layout.name for layout in layouts)
    raise ParameterError(f"`{parameter}` must be one of {names}, not {name!r}.")


def _make_anaglyph(left: ImageArray, right: ImageArray) -> ImageArray:
    """Use the left view's luminance as the red channel, which balances red tissue in both views."""
    image = right.copy()
    image[..., 0] = (left @ np.array([0.299, 0.587, 0.114], np.float32)).round()
    return image
