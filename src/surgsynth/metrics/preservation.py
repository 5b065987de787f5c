"""What a translation keeps of its input: the contrast of edges, and the color of instruments."""

import cv2
import numpy as np

from surgsynth.core.color import convert_to_lab
from surgsynth.core.types import ImageArray

EDGE_STD = 1.5
STRONG_EDGE_QUANTILE = 0.95
MASK_EROSION_SIZE = 5
"""A mask's outline is inexact, so the pixels near it are excluded."""


def compute_edge_contrast(output: ImageArray, image: ImageArray) -> float | None:
    """Return the fraction of the strongest lightness gradients of `image` that `output` keeps.

    It is sum(image . output) / sum(image . image) over those gradients, or None if there are none.
    """
    output_gradients, gradients = map(_compute_lightness_gradients, (output, image))
    energies = np.square(gradients).sum(2)
    is_strong = (energies >= np.quantile(energies, STRONG_EDGE_QUANTILE)) & (energies > 1e-6)
    if not is_strong.any():
        return None
    return float((gradients * output_gradients)[is_strong].sum() / energies[is_strong].sum())


def compute_color_change(output: ImageArray, image: ImageArray, mask: np.ndarray) -> float | None:
    """Return the mean CIELAB distance inside the eroded `mask`, or None if that is empty."""
    is_inside = cv2.erode(mask, np.ones(2 * [MASK_EROSION_SIZE], np.uint8)) > 0
    if not is_inside.any():
        return None
    differences = (convert_to_lab(output) - convert_to_lab(image))[is_inside]
    return float(np.linalg.norm(differences, axis=1).mean())


def _compute_lightness_gradients(image: ImageArray) -> np.ndarray:
    lightness = cv2.GaussianBlur(convert_to_lab(image)[..., 0], (0, 0), EDGE_STD)
    return np.dstack([cv2.Sobel(lightness, cv2.CV_32F, *order) for order in ((1, 0), (0, 1))])
