"""Detection of the black borders around the content of a source's frames."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from surgsynth.core.geometry import Window
from surgsynth.core.types import ImageArray

MAX_BLACK_LEVEL = 32
MIN_CONTENT_RATIO = 0.1
"""Relative to the fullest row or column. A caption or a single title frame stays below it."""


class ContentProfile(NamedTuple):
    """The fraction of each column, [width], and row, [height], that is brighter than the border."""

    columns: NDArray[np.floating]
    rows: NDArray[np.floating]


def compute_content_profile(image: ImageArray) -> ContentProfile:
    """Compute the content profile of `image` from about 64 of its rows and columns."""
    stride = max(1, min(image.shape[:2]) // 64)
    rows = _compute_channel_max(image[::stride])
    columns = _compute_channel_max(image[:, ::stride])
    black_level = min(map(np.median, (rows[:, 0], rows[:, -1], columns[0], columns[-1])))
    # The margin scales with the brightness, so that a dim frame is not classified as all border.
    margin = np.clip(0.08 * (np.percentile(rows, 95) - black_level), 2, 12)
    threshold = black_level + margin if black_level <= MAX_BLACK_LEVEL else -1
    return ContentProfile(*(_compute_fractions(lines, threshold) for lines in (rows, columns.T)))


def find_content_window(profiles: Sequence[ContentProfile]) -> Window:
    """Find the content window of frames of one size. A circular field of view keeps its corners."""
    x, width = _find_span(np.mean([profile.columns for profile in profiles], 0))
    y, height = _find_span(np.mean([profile.rows for profile in profiles], 0))
    return Window(x, y, width, height)


def _compute_fractions(intensities: ImageArray, threshold: float) -> NDArray[np.floating]:
    """Return the fraction of each column of `intensities` that exceeds `threshold`."""
    # Compression causes ringing in the border pixels next to bright content.
    ringing = 0.3 * cv2.dilate(np.ascontiguousarray(intensities), np.ones((1, 7), np.uint8))
    return (intensities > (np.maximum(threshold, ringing) if threshold > 0 else -1)).mean(0)


def _find_span(fractions: NDArray[np.floating]) -> tuple[int, int]:
    """Return the start and length of the content along one axis."""
    indices = np.flatnonzero(fractions >= MIN_CONTENT_RATIO * fractions.max())
    length = int(indices[-1] - indices[0]) + 1
    # A span of a quarter of the axis or less is an object in a dark scene, and not a border.
    return (int(indices[0]), length) if 4 * length > len(fractions) else (0, len(fractions))


def _compute_channel_max(image: ImageArray) -> ImageArray:
    return np.maximum(np.maximum(image[..., 0], image[..., 1]), image[..., 2])
