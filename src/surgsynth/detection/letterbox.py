"""Letterboxing: scaling an image to fit the input size, centered on gray padding."""

from collections.abc import Sequence
from fractions import Fraction

import cv2
import numpy as np
from numpy.typing import NDArray

from surgsynth.core.geometry import Window, get_image_size, resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import Box, ImageArray
from surgsynth.data.frame_loader import ResizeFunction

PADDING_VALUE = 114
MAX_SCALE_DENOMINATOR = 16

BoxArray = NDArray[np.float32]
"""[boxes, 4]: x1, y1, x2 and y2 in pixels."""


def letterbox_image(
    image: ImageArray, input_size: Size, resize_image: ResizeFunction = resize_image
) -> ImageArray:
    window = _get_image_window(get_image_size(image), input_size)
    canvas = np.full((input_size.height, input_size.width, 3), PADDING_VALUE, np.uint8)
    window.crop_image(canvas)[:] = resize_image(image, window.size)
    return canvas


def letterbox_boxes(boxes: Sequence[Box], image_size: Size, input_size: Size) -> BoxArray:
    """Convert normalized `boxes` to pixels of the letterboxed image."""
    window = _get_image_window(image_size, input_size)
    points = np.reshape([box[1:] for box in boxes], (-1, 2)) * window.size + window[:2]
    return points.reshape(-1, 4).astype(np.float32)


def unletterbox_boxes(boxes: BoxArray, image_size: Size, input_size: Size) -> BoxArray:
    """Convert `boxes` from pixels of the letterboxed image to those of the original, and clip."""
    window = _get_image_window(image_size, input_size)
    points = ((boxes.reshape(-1, 2) - window[:2]) / window.size).clip(0, 1) * image_size
    return points.reshape(-1, 4).astype(np.float32)


def resize_fast(image: ImageArray, size: Size) -> ImageArray:
    """As `resize`, to within rounding, and about three times as fast from 1080p on one thread.

    OpenCV's area interpolation is not vectorized at large or fractional scales. So on few threads,
    scales that are simple fractions use NumPy's integer sums, of rows and then of columns.
    """
    x_scale, y_scale = map(Fraction, get_image_size(image), size)
    min_scale = 5 if y_scale.is_integer() else 3
    is_simple = max(x_scale.denominator, y_scale.denominator) <= MAX_SCALE_DENOMINATOR
    fits_uint16 = 255 * y_scale.numerator < 2**16
    if y_scale < min_scale or not (is_simple and fits_uint16) or cv2.getNumThreads() > 2:
        return resize_image(image, size)
    row_sums = _sum_rows(image, y_scale, np.uint16)
    weight = x_scale.numerator * y_scale.numerator
    sums = _sum_rows(cv2.transpose(row_sums), x_scale, np.uint16 if weight <= 257 else np.int32)
    return np.asarray(cv2.transpose(cv2.convertScaleAbs(sums, alpha=1 / weight)))


def _sum_rows(image: np.ndarray, scale: Fraction, dtype: type[np.integer]) -> np.ndarray:
    """Return the mean of each `scale` rows, times `scale.numerator` so that it is an integer."""
    blocks = image.reshape(len(image) // scale.numerator, scale.numerator, -1)
    sums = np.empty((len(blocks), scale.denominator, blocks.shape[2]), dtype)
    for phase in range(scale.denominator):
        start, start_remainder = divmod(phase * scale.numerator, scale.denominator)
        stop, stop_remainder = divmod((phase + 1) * scale.numerator, scale.denominator)
        rows = blocks[:, start:stop].sum(1, dtype, out=sums[:, phase])
        rows *= scale.denominator
        if stop_remainder:
            rows += blocks[:, stop] * dtype(stop_remainder)
        if start_remainder:
            rows -= blocks[:, start] * dtype(start_remainder)
    return sums.reshape(-1, *image.shape[1:])


def _get_image_window(image_size: Size, input_size: Size) -> Window:
    return Window(0, 0, *input_size).fit_window(image_size)
