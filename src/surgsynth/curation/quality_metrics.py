"""Image quality metrics of one view. They are comparable only within a source."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray

MAX_ANALYSIS_SIZE = 1000
GRID_SIZE = 8
IGNORED_TILE_COUNT = 6
"""The sharpest tiles of the grid are ignored, because burned-in text is sharp in every frame."""
CONTRAST_EXPONENT = 0.8
"""At 1, a large bright tool makes a sharp frame score as blurred. At 0, dim light does."""

# Second derivatives in four directions, because motion blur affects only one direction.
_DERIVATIVE_KERNELS = [
    np.array(kernel, np.float32)
    for kernel in (
        [[1, -2, 1]],
        [[1], [-2], [1]],
        [[1, 0, 0], [0, -2, 0], [0, 0, 1]],
        [[0, 0, 1], [0, -2, 0], [1, 0, 0]],
    )
]


class QualityMetrics(NamedTuple):
    sharpness: float
    """Fine-scale over medium-scale edge strength, which is nearly invariant to illumination."""
    brightness: float
    clipped_fraction: float
    """The fraction of pixels that are saturated in at least one channel."""
    intensity_std: float
    contrast: float
    """Coarse-scale edge strength, divided by `brightness`."""
    dark_channel: float
    """The 5th percentile of the per-pixel minimum channel, which smoke and fog raise."""
    redness: float
    yellowness: float


def downsample_image(image: ImageArray) -> ImageArray:
    """Reduce to `MAX_ANALYSIS_SIZE` by an integer factor, for which OpenCV has a fast path."""
    width, height = get_image_size(image)
    factor = min(math.ceil(max(width, height) / MAX_ANALYSIS_SIZE), width, height)
    size = Size(width // factor, height // factor)
    return resize_image(image[: factor * size.height, : factor * size.width], size)


def compute_quality_metrics(image: ImageArray) -> QualityMetrics:
    """`image` is the output of `downsample_image`."""
    width, height = get_image_size(image)
    image = resize_image(image, Size(max(width, 8 * GRID_SIZE), max(height, 8 * GRID_SIZE)))
    fine = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    medium = cv2.pyrDown(cv2.pyrDown(fine))
    coarse = cv2.pyrDown(medium)
    valid_mask = _compute_valid_mask(coarse)
    pyramid = cv2.GaussianBlur(fine, (3, 3), 0), medium, coarse
    energies = np.array([_compute_edge_energy(level, valid_mask) for level in pyramid])
    tile_indices = energies[0].sum(0).argsort()[:-IGNORED_TILE_COUNT]
    fine_strength, medium_strength, coarse_strength = energies[..., tile_indices].mean(-1) ** 0.25

    colors = image[::8, ::8][valid_mask].astype(np.float32)
    red, green, blue = colors.mean(0) + 1
    brightness = float(np.percentile(coarse, 80))
    return QualityMetrics(
        sharpness=float((fine_strength / (medium_strength + 0.01) ** CONTRAST_EXPONENT).min()),
        brightness=brightness,
        clipped_fraction=float((colors.max(1) >= 250).mean()),
        intensity_std=float(coarse[valid_mask].std()),
        contrast=float(coarse_strength.mean() / (brightness + 1)),
        dark_channel=float(np.percentile(colors.min(1), 5)),
        redness=float((red - green) / (red + green + blue)),
        yellowness=float((green - blue) / (red + green + blue)),
    )


def _compute_valid_mask(gray: np.ndarray) -> NDArray[np.bool_]:
    """Exclude black corners and masked regions, whose boundaries are sharp in a blurred frame."""
    is_foreground = gray > min(16, 0.2 * np.percentile(gray, 90))
    mask = cv2.erode(is_foreground.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
    return mask if mask.mean() > 0.05 else np.ones_like(mask)


def _compute_edge_energy(gray: np.ndarray, mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return [directions, tiles] of mean fourth powers, in which sparse edges outweigh noise."""
    height, width = (length // GRID_SIZE * GRID_SIZE for length in gray.shape)
    weights = cv2.resize(mask.astype(np.float32), gray.shape[::-1], None, 0, 0, cv2.INTER_NEAREST)
    energies = []
    for kernel in _DERIVATIVE_KERNELS:
        response: np.ndarray = cv2.filter2D(gray, -1, kernel, borderType=cv2.BORDER_REPLICATE)
        response *= weights
        np.square(response, out=response)
        tiles = response[:height, :width].reshape(GRID_SIZE, height // GRID_SIZE, GRID_SIZE, -1)
        energies.append(np.einsum("aybx,aybx->ab", tiles, tiles).ravel())
    return np.array(energies) / (height * width)
