"""Detection of camera motion, from the optical flow of the background."""

import math

import cv2
import numpy as np

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray
from surgsynth.data.borders import MAX_BLACK_LEVEL

SAMPLE_SECONDS = 0.25
THUMBNAIL_DIAGONAL = 240
GRID_SPACING = 12
SHADING_SIGMA = 5
WINDOW_SIZE = (13, 13)
MIN_STATIC_FRACTION = 0.15
"""The fraction of points that must be static for the camera to be."""
MAX_STATIC_SPEED = 0.01
"""In frame diagonals per second."""
MIN_MOTION_SECONDS = 0.4
"""Longer than one sample, so that a flash or a vibration is not reported."""


class CameraMotionDetector:
    """Finds when nearly all of the frame moves. Tissue that moves as a whole also counts."""

    def __init__(self) -> None:
        self._time = -math.inf
        self._thumbnail: ImageArray | None = None
        self._intervals: list[tuple[float, float]] = []

    def update(self, time: float, image: ImageArray) -> None:
        if time - self._time < SAMPLE_SECONDS:
            return
        thumbnail = _create_thumbnail(image)
        if self._thumbnail is not None and self._thumbnail.shape == thumbnail.shape:
            shift = _measure_background_shift(self._thumbnail, thumbnail) / THUMBNAIL_DIAGONAL
            if shift > MAX_STATIC_SPEED * (time - self._time):
                is_continued = self._intervals and self._intervals[-1][1] == self._time
                start = self._intervals.pop()[0] if is_continued else self._time
                self._intervals.append((start, time))
        self._time = time
        self._thumbnail = thumbnail

    def get_intervals(self) -> list[tuple[float, float]]:
        return [(start, end) for start, end in self._intervals if end - start >= MIN_MOTION_SECONDS]


def _create_thumbnail(image: ImageArray) -> ImageArray:
    size = get_image_size(image)
    scale = THUMBNAIL_DIAGONAL / math.hypot(*size)
    gray = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)
    return resize_image(gray, Size(*(math.ceil(scale * length) for length in size)))


def _measure_background_shift(first: ImageArray, second: ImageArray) -> float:
    """Return a low quantile of the Lucas-Kanade flow at a grid of points, in pixels.

    Tools and their shadows can move most points, but only the camera moves nearly all. Black
    borders do not move with it, so they are left out. Without any texture, the shift is 0.
    """
    grid = np.s_[GRID_SPACING // 2 :: GRID_SPACING]
    is_content = cv2.erode(first, np.ones(WINDOW_SIZE, np.uint8))[grid, grid] > MAX_BLACK_LEVEL
    points = (np.argwhere(is_content)[:, ::-1] * GRID_SPACING + grid.start).astype(np.float32, "C")
    if not len(points):
        return 0
    moved, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        _remove_shading(first), _remove_shading(second), points, points.copy(), winSize=WINDOW_SIZE
    )
    shifts = np.linalg.norm(moved - points, axis=1)[is_tracked.ravel() > 0]
    return float(np.quantile(shifts, MIN_STATIC_FRACTION)) if len(shifts) else 0


def _remove_shading(image: ImageArray) -> ImageArray:
    """Apply a high-pass filter, because optical flow mistakes a change of light for motion."""
    blurred = cv2.GaussianBlur(image, (0, 0), SHADING_SIGMA)
    return np.asarray(cv2.addWeighted(image, 3, blurred, -3, 128))
