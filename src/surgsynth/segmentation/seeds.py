"""Pixels that are very likely on an instrument, or on the surface, from motion and appearance."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from surgsynth.core.color import convert_to_lab
from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.types import ImageArray
from surgsynth.segmentation.masks import (
    ANALYSIS_SIZE,
    Trimap,
    compute_convex_fov_mask,
    dilate_mask,
    limit_size,
)

FloatArray = NDArray[np.float32]

EDGE_STD = 1.5
BORDER_MARGIN = 4
SEED_MARGIN = 4
"""In pixels at `ANALYSIS_SIZE`."""
LAB_BIN_WIDTHS = (5, 3, 3)
BIN_COUNT = 48
SMOOTH_QUANTILE = 0.7
"""The fraction of each frame, by lowest edge strength, whose colors model the surface."""
# Edge strengths and color differences are in CIELAB units. Rarity is -log10 of a bin's frequency.
MIN_MOVING_EDGE = 3
MIN_COLOR_CHANGE = 12
UNCOMMON_RARITY = 3.6
OUTLIER_RARITY = 5
MIN_LIGHTNESS = 15
"""A darker pixel may be a black shaft or a shadow, and has no reliable hue."""
MAX_GRAY_SATURATION = 0.45
"""Relative to the median saturation."""


class _Appearance(NamedTuple):
    lab: FloatArray
    edges: FloatArray
    is_in_view: NDArray[np.bool_]

    @classmethod
    def from_image(cls, image: ImageArray) -> Self:
        image = resize_image(image, limit_size(get_image_size(image), ANALYSIS_SIZE))
        is_in_view = dilate_mask(1 - compute_convex_fov_mask(image), BORDER_MARGIN) == 0
        lab = convert_to_lab(image)
        high_pass = (lab - _blur(lab, EDGE_STD)) * np.float32([1, 1.5, 1.5])
        return cls(lab, _blur(np.linalg.norm(high_pass, axis=2) * is_in_view, EDGE_STD), is_in_view)

    @property
    def bin_indices(self) -> tuple[np.ndarray, ...]:
        offsets = np.array([0, BIN_COUNT / 2, BIN_COUNT / 2])
        indices = (self.lab / LAB_BIN_WIDTHS + offsets).astype(int).clip(0, BIN_COUNT - 1)
        return tuple(np.moveaxis(indices, 2, 0))

    @property
    def saturation(self) -> FloatArray:
        """Chroma divided by lightness, which a shadow does not reduce."""
        return np.linalg.norm(self.lab[..., 1:], axis=2) / (self.lab[..., 0] + 16)


class BackgroundModel:
    """The static edges and the surface colors of one camera's frames."""

    def __init__(self, images: Sequence[ImageArray]) -> None:
        frames = list(map(_Appearance.from_image, images))
        self._lab = np.median([frame.lab for frame in frames], 0)
        self._edges = np.median([frame.edges for frame in frames], 0)
        histogram = np.zeros(3 * [BIN_COUNT])
        saturations = []
        for frame in frames:
            if frame.is_in_view.any():
                edges = _blur(frame.edges, 3 * EDGE_STD)
                is_smooth = edges <= np.quantile(edges[frame.is_in_view], SMOOTH_QUANTILE)
                np.add.at(histogram, frame.bin_indices, is_smooth & frame.is_in_view)
                saturations.append(np.median(frame.saturation[frame.is_in_view]))
        frequencies = gaussian_filter(histogram / max(1, histogram.sum()), 0.7)
        self._rarities = -np.log10(frequencies + 1e-6)
        self._saturation = np.median(saturations) if saturations else 0

    def find_seeds(self, image: ImageArray) -> Trimap:
        """Return seeds at `ANALYSIS_SIZE`.

        A shadow moves as an instrument does, but its edges are soft and its hue is the surface's.
        """
        frame = _Appearance.from_image(image)
        rarity = _blur(self._rarities[frame.bin_indices], EDGE_STD)
        moving_edges = frame.edges - self._edges
        has_changed = np.linalg.norm(frame.lab - self._lab, axis=2) > MIN_COLOR_CHANGE
        is_lit = frame.lab[..., 0] > MIN_LIGHTNESS
        is_gray = _blur(frame.saturation, EDGE_STD) < MAX_GRAY_SATURATION * self._saturation
        is_instrument = frame.is_in_view & (
            (moving_edges > MIN_MOVING_EDGE) & (rarity > UNCOMMON_RARITY)
            | has_changed & is_lit & is_gray
            | has_changed & (rarity > OUTLIER_RARITY)
        )
        instrument = is_instrument.view(np.uint8)
        is_surface = (moving_edges < MIN_MOVING_EDGE / 2) & (rarity < OUTLIER_RARITY - 1) & is_lit
        is_surface = (is_surface | ~frame.is_in_view) & (dilate_mask(instrument, SEED_MARGIN) == 0)
        return Trimap(instrument, is_surface.view(np.uint8))


def _blur(values: np.ndarray, std: float) -> FloatArray:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), std), np.float32)
