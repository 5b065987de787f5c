"""Binary masks: their types, the field of view, and run-length encoding."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from surgsynth.core.color import FOV_THRESHOLD
from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import Box, Boxes, ImageArray

Mask = NDArray[np.uint8]
"""[height, width], with values 0 and 1."""

ANALYSIS_SIZE = 256
"""Larger frames are downsampled to this longer side to estimate and score shapes."""
FOV_EDGE_WIDTH = 3
"""In pixels at `ANALYSIS_SIZE`."""


class Trimap(NamedTuple):
    """Disjoint masks of one image. A pixel in neither is unknown."""

    instrument: Mask
    surface: Mask

    def override(self, other: "Trimap") -> "Trimap":
        """Return these labels, replaced by those of `other` wherever it has any."""
        is_unknown = 1 - (other.instrument | other.surface)
        return Trimap(*(old & is_unknown | new for old, new in zip(self, other, strict=True)))


class SegmentedFrame(NamedTuple):
    image: ImageArray
    boxes: Boxes
    masks: tuple[Mask | None, ...]
    """The whole instrument of each box, or None if it has no good mask."""

    def resize(self, size: Size) -> "SegmentedFrame":
        masks = tuple(None if mask is None else resize_mask(mask, size) for mask in self.masks)
        return SegmentedFrame(resize_image(self.image, size), self.boxes, masks)


def limit_size(size: Size, max_length: int) -> Size:
    """Scale `size` down until its longer side is at most `max_length`."""
    scale = min(1, max_length / max(size))
    return Size(*(max(1, round(length * scale)) for length in size))


def resize_mask(mask: Mask, size: Size) -> Mask:
    return (resize_image(mask * np.uint8(255), size) > 127).view(np.uint8)


def dilate_mask(mask: Mask, radius: int) -> Mask:
    return np.asarray(cv2.dilate(mask, np.ones(2 * [2 * radius + 1], np.uint8)))


def make_pixel_grid(size: Size) -> NDArray[np.complex64]:
    """Return the center of each pixel, [height, width]."""
    x, y = (np.arange(length, dtype=np.float32) + 0.5 for length in size)
    return np.asarray(x + np.complex64(1j) * y[:, None], np.complex64)


def list_mask_points(mask: np.ndarray) -> NDArray[np.complex128]:
    """Return the centers of the nonzero pixels."""
    y, x = np.nonzero(mask)
    return x + 1j * y + (0.5 + 0.5j)


def get_center_and_size(box: Box, image_size: Size) -> tuple[complex, tuple[float, float]]:
    x1, y1, x2, y2 = box.to_pixels(image_size)
    return complex(x1 + x2, y1 + y2) / 2, (x2 - x1, y2 - y1)


def crop_to_box(mask: np.ndarray, box: Box) -> np.ndarray:
    """Return a writable view of the pixels of `mask` that `box` overlaps."""
    x1, y1, x2, y2 = np.maximum(box.to_pixels(get_image_size(mask)), 0)
    return mask[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))]


def make_box_mask(box: Box, size: Size) -> Mask:
    mask = np.zeros(size[::-1], np.uint8)
    crop_to_box(mask, box)[:] = 1
    return mask


def fill_convex_hull(mask: Mask) -> Mask:
    hull = np.zeros_like(mask)
    if contours := cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(contours)), [1])
    return hull


def compute_convex_fov_mask(image: ImageArray) -> Mask:
    """Return the convex hull of the non-black pixels, which is an endoscope's field of view."""
    red, green, blue = cv2.split(image)
    is_bright = cv2.blur(cv2.max(cv2.max(red, green), blue), (3, 3)) > FOV_THRESHOLD
    if is_bright.mean() < 0.25:  # in a mostly dark frame, the border is undetectable
        return np.ones(is_bright.shape, np.uint8)
    return fill_convex_hull(is_bright.view(np.uint8))


def compute_fov_edge(fov_mask: Mask) -> Mask:
    """Return the outermost pixels of the field of view, where an instrument leaves it."""
    width = max(1, round(FOV_EDGE_WIDTH * max(fov_mask.shape) / ANALYSIS_SIZE))
    interior = cv2.erode(fov_mask, np.ones(2 * [2 * width + 1], np.uint8), borderValue=[0])
    return np.asarray(fov_mask - interior, np.uint8)


def encode_mask(mask: Mask) -> str:
    """Return COCO's compressed run-length encoding."""
    return str(coco_mask.encode(np.asfortranarray(mask))["counts"].decode())


def decode_mask(counts: str, size: Size) -> Mask:
    return np.ascontiguousarray(coco_mask.decode({"size": list(size[::-1]), "counts": counts}))
