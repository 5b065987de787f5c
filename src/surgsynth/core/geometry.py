"""Cropping, resizing and affine transforms of images and boxes."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from surgsynth.core.size import Size
from surgsynth.core.types import Box, Boxes, Frame, ImageArray

MIN_VISIBLE_FRACTION = 0.25
"""A crop drops a box if less than this fraction of its area remains."""


class Window(NamedTuple):
    """A rectangle in integer pixel coordinates."""

    x: int
    y: int
    width: int
    height: int

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)

    def crop_image(self, image: ImageArray) -> ImageArray:
        return image[self.y : self.y + self.height, self.x : self.x + self.width]

    def fit_window(
        self, aspect: Size, scale: float = 1, position: Iterable[float] = (0.5, 0.5)
    ) -> "Window":
        """Return the largest window of that aspect ratio in this one, multiplied by `scale`.

        `position` is its (x, y) offset, as fractions of the remaining width and height.
        """
        factor = scale * min(self.width / aspect.width, self.height / aspect.height)
        width, height = (max(1, round(length * factor)) for length in aspect)
        x_fraction, y_fraction = position
        x = self.x + round(x_fraction * (self.width - width))
        y = self.y + round(y_fraction * (self.height - height))
        return Window(x, y, width, height)

    def crop_boxes(self, boxes: Iterable[Box], frame_size: Size) -> Boxes:
        """Convert boxes that are normalized to the frame into boxes normalized to this window."""
        cropped = []
        for box in boxes:
            corners = (np.reshape(box[1:], (2, 2)) * frame_size - self[:2]) / self.size
            clipped = corners.clip(0, 1)
            area = np.diff(corners, axis=0).prod()
            if np.diff(clipped, axis=0).prod() >= MIN_VISIBLE_FRACTION * min(area, 1):
                cropped.append(Box(box.name, *clipped.ravel().tolist()))
        return tuple(cropped)


def center_crop_boxes(frame: Frame, size: Size) -> Boxes:
    """Return the frame's boxes after `resize_and_center_crop` to `size`."""
    return Window(0, 0, *frame.size).fit_window(size).crop_boxes(frame.boxes or (), frame.size)


def transform_boxes(
    boxes_xyxy: np.ndarray, affine_matrix: np.ndarray, correlation: float = 0
) -> np.ndarray:
    """Apply a [2, 3] affine matrix to [box_count, 4] boxes.

    The result bounds each box's inscribed ellipse, because bounding its corners would enlarge the
    box with every rotation. `correlation` is that of x and y in the ellipse, from -1 to 1.
    """
    linear = affine_matrix[:, :2]
    centers = (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2 @ linear.T + affine_matrix[:, 2]
    half_sizes = (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]) / 2
    cross_terms = 2 * correlation * np.outer(half_sizes.prod(1), linear.prod(1))
    half_sizes = np.sqrt(np.square(half_sizes) @ np.square(linear).T + cross_terms)
    return np.hstack([centers - half_sizes, centers + half_sizes])


def get_image_size(image: ImageArray) -> Size:
    return Size(image.shape[1], image.shape[0])


def resize_image(image: ImageArray, size: Size) -> ImageArray:
    input_size = get_image_size(image)
    if size == input_size:
        return image
    is_downsampling = size.width <= input_size.width and size.height <= input_size.height
    interpolation = cv2.INTER_AREA if is_downsampling else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(image, size, interpolation=interpolation))
