"""The direction of an instrument's shaft, from the edges around its tip."""

import cv2
import numpy as np

from surgsynth.core.geometry import get_image_size
from surgsynth.core.types import Box, ImageArray
from surgsynth.segmentation.masks import Mask, get_center_and_size, list_mask_points

DIRECTIONS = np.exp(2j * np.pi * np.arange(72) / 72)


def estimate_shaft_direction(image: ImageArray, fov_mask: Mask, box: Box) -> complex:
    """Select the unit vector from `box` whose strip contains the most edges parallel to it."""
    center, box_size = get_center_and_size(box, get_image_size(image))
    blurred = cv2.GaussianBlur(np.sqrt(image.astype(np.float32)), (0, 0), 0.8)
    gradients = cv2.Sobel(blurred, -1, 1, 0) + np.complex64(1j) * cv2.Sobel(blurred, -1, 0, 1)
    is_interior = cv2.erode(fov_mask, np.ones((5, 5), np.uint8)) > 0
    offsets = (list_mask_points(is_interior) - center).astype(np.complex64)
    is_near = np.abs(offsets) < 5 * max(box_size)
    # Squaring doubles the angle, so that the opposite gradients of a shaft's two edges add up.
    orientations = np.square(gradients[is_interior][is_near]).sum(1)
    orientations /= (np.abs(orientations) + 1e-3) ** 0.6  # limits the weight of specular highlights
    rotated = offsets[is_near] / DIRECTIONS[:, None].astype(np.complex64)  # [directions, pixels]
    radius = min(box_size) / 2
    strips = (rotated.real > 0) & (np.abs(rotated.imag) < 0.8 * radius + 0.05 * rotated.real)
    scores = -((strips * orientations).sum(1) / DIRECTIONS**2).real
    return complex(DIRECTIONS[np.argmax(scores / (strips.sum(1) + 2 * radius**2) ** 0.75)])
