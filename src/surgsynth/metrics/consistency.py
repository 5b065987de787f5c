"""Consistency of two translated images at corresponding points: across views, or across time.

`correspondence` is always estimated on the input images, so that a method cannot hide an
inconsistency by degrading the optical flow.
"""

import cv2
import numpy as np

from surgsynth.core.color import convert_to_lab
from surgsynth.core.types import ImageArray
from surgsynth.metrics.optical_flow import Correspondence

COLOR_SIGMA_RATIO = 1 / 32
"""Sigma of the blur that removes texture from color differences, relative to the longer side."""


def compute_warp_error(
    first: ImageArray, second: ImageArray, correspondence: Correspondence
) -> float:
    """Return mean |first - warp(second)| on a 0-255 scale. Across time, this measures flicker."""
    return correspondence.compute_masked_mean(np.abs(first - correspondence.warp(second)))


def compute_color_gap(
    first: ImageArray, second: ImageArray, correspondence: Correspondence
) -> float:
    """Return the mean CIELAB distance between corresponding Gaussian-weighted patches."""
    mask = correspondence.valid_mask[..., None].astype(np.float32)
    differences = (convert_to_lab(first) - correspondence.warp(convert_to_lab(second))) * mask
    sigma = COLOR_SIGMA_RATIO * max(first.shape)
    distances = np.linalg.norm(cv2.GaussianBlur(differences, (0, 0), sigma), axis=2)
    weights = np.maximum(cv2.GaussianBlur(mask, (0, 0), sigma), 1e-6)
    return correspondence.compute_masked_mean(distances / weights)


def compute_disparity_change(
    first: ImageArray, second: ImageArray, correspondence: Correspondence
) -> float:
    """Return the mean end-point error, in pixels, between the outputs' and the inputs' flow."""
    flow_change = correspondence.estimate_flow(first, second) - correspondence.flow
    return correspondence.compute_masked_mean(np.linalg.norm(flow_change, axis=2))
