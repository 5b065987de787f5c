"""Removal of a frame's instruments, so that others can replace them."""

from collections.abc import Sequence

import cv2
import numpy as np

from surgsynth.core.geometry import get_image_size
from surgsynth.core.types import ImageArray
from surgsynth.segmentation.masks import (
    ANALYSIS_SIZE,
    Mask,
    SegmentedFrame,
    compute_convex_fov_mask,
    dilate_mask,
    make_box_mask,
)

MARGIN = 3
"""Erased around each mask, in pixels at `ANALYSIS_SIZE`."""
MAX_DONOR_ERROR = 12
"""The mean absolute difference around a hole, in intensities, up to which a frame may fill it."""


class InstrumentEraser:
    """Fills from frames that match around the hole, as on a fixed rig, and inpaints the rest."""

    def __init__(self, frames: Sequence[SegmentedFrame]) -> None:
        """Each of `frames` must have a mask for every box."""
        self._images = [frame.image for frame in frames]
        self._margin = round(MARGIN * max(1, max(frames[0].image.shape) / ANALYSIS_SIZE))
        self._holes = [self._get_hole(frame) for frame in frames]

    def erase_instruments(self, index: int) -> ImageArray:
        image = self._images[index].copy()
        hole = self._holes[index]
        ring = (dilate_mask(hole, self._margin) - hole) & compute_convex_fov_mask(image)
        donors = []
        for donor, donor_hole in zip(self._images, self._holes, strict=True):
            common = ring > donor_hole
            if donor is not self._images[index] and common.any():
                differences = image[common].astype(np.float32) - donor[common]
                offset = differences.mean(0)  # exposure varies between frames
                donors.append((np.abs(differences - offset).mean(), offset, donor, donor_hole))
        for error, offset, donor, donor_hole in sorted(donors, key=lambda donor: donor[0]):
            if error <= MAX_DONOR_ERROR:
                is_filled = hole > donor_hole
                image[is_filled] = (donor[is_filled] + offset).clip(0, 255)
                hole = hole & donor_hole
        return np.asarray(cv2.inpaint(image, hole, self._margin, cv2.INPAINT_TELEA))

    def _get_hole(self, frame: SegmentedFrame) -> Mask:
        """Return the masks and the boxes, since a mask may miss a thin jaw."""
        size = get_image_size(frame.image)
        hole = np.zeros(size[::-1], np.uint8)
        for box, mask in zip(frame.boxes, frame.masks, strict=True):
            assert mask is not None
            hole |= dilate_mask(mask, self._margin) | make_box_mask(box, size)
        return hole & compute_convex_fov_mask(frame.image)
