"""Coarse instrument masks from GrabCut (Rother et al., 2004), which needs no weights."""

import cv2
import numpy as np
from numpy.typing import NDArray

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.types import Box, Boxes, ImageArray
from surgsynth.segmentation.masks import (
    ANALYSIS_SIZE,
    Mask,
    SegmentedFrame,
    compute_convex_fov_mask,
    crop_to_box,
    dilate_mask,
    get_center_and_size,
    limit_size,
    make_pixel_grid,
    resize_mask,
)
from surgsynth.segmentation.shaft import estimate_shaft_direction

MAX_SHAFT_TAPER = 0.09
"""The increase of a shaft's half-width per pixel of its length."""
MIN_TIP_COVERAGE = 0.7
"""A mask that spans less of its box's width or height is missing part of the tip."""


def segment_with_grabcut(image: ImageArray, boxes: Boxes) -> SegmentedFrame:
    size = get_image_size(image)
    small_image = resize_image(image, limit_size(size, ANALYSIS_SIZE))
    masks = (resize_mask(_segment_instrument(small_image, box, boxes), size) for box in boxes)
    return SegmentedFrame(image, boxes, tuple(masks))


def _segment_instrument(image: ImageArray, box: Box, all_boxes: Boxes) -> Mask:
    size = get_image_size(image)
    fov_mask = compute_convex_fov_mask(image)
    center, box_size = get_center_and_size(box, size)
    offsets = (make_pixel_grid(size) - center) / estimate_shaft_direction(image, fov_mask, box)
    axial = offsets.real
    lateral = np.abs(offsets.imag)
    radius = min(box_size) / 2

    region = ((axial > 0) & (lateral < radius + MAX_SHAFT_TAPER * axial)) * fov_mask
    for other_box in all_boxes:
        crop_to_box(region, other_box)[:] = 0
    crop_to_box(region, box)[:] = 1
    mask = _run_grabcut(image, region, is_foreground=(axial > 0) & (lateral < radius / 5))
    tip_mask = crop_to_box(mask, box)
    has_tip = min(tip_mask.any(0).mean(), tip_mask.any(1).mean()) > MIN_TIP_COVERAGE
    return mask if has_tip else region


def _run_grabcut(image: ImageArray, region: Mask, is_foreground: NDArray[np.bool_]) -> Mask:
    """Select the pixels of `region` whose colors differ from the surrounding background."""
    labels = np.where(is_foreground, cv2.GC_FGD, cv2.GC_PR_FGD).astype(np.uint8) * region
    x, y, width, height = cv2.boundingRect(dilate_mask(region, 10))
    roi = np.s_[y : y + height, x : x + width]
    if min(region[roi].sum(), (1 - region[roi]).sum()) < 25:  # too few pixels to fit color models
        return region
    cv2.setRNGSeed(0)
    color_models = np.zeros((1, 65)), np.zeros((1, 65))
    roi_labels = labels[roi].copy()
    cv2.grabCut(image[roi], roi_labels, (0, 0, 0, 0), *color_models, 2, cv2.GC_INIT_WITH_MASK)
    labels[roi] = roi_labels
    return dilate_mask(labels & 1, 1)
