"""Alpha blending of instruments into a host frame."""

from collections.abc import Sequence

import cv2
import numpy as np

from surgsynth.core.geometry import get_image_size
from surgsynth.core.types import Box, Boxes, ImageArray
from surgsynth.data.class_rules import ClassOrder
from surgsynth.segmentation.cutouts import Cutout, Points, Transform, get_fov_center
from surgsynth.segmentation.masks import compute_convex_fov_mask, crop_to_box

MIN_IN_VIEW_FRACTION = 0.6
"""Of a pasted tip's pixels."""
MAX_OCCLUDED_FRACTION = 0.2
"""Of the box of any other tip."""
SLIDE_DISTANCES = np.linspace(0, 1, 65)
"""How far an instrument may move along its shaft, as fractions of the frame's longer side."""
RELIGHTING_EXPONENT = 0.5
"""Applied to the illumination ratio of the two frames. At 1, steel would take the tissue's hue."""


class Canvas:
    """A host frame, and the `boxes` of its own instruments followed by the pasted ones."""

    def __init__(self, image: ImageArray, boxes: Boxes, orders: Sequence[ClassOrder]) -> None:
        self.image = image
        self.boxes = list(boxes)
        self._orders = orders
        self._size = get_image_size(image)
        self._fov_mask = compute_convex_fov_mask(image)
        self._padded_fov_mask = np.pad(self._fov_mask, 1)
        self._occlusions = np.zeros(len(boxes))
        self.fov_center = get_fov_center(self._fov_mask)

    def paste_cutout(self, cutout: Cutout, transform: Transform, gains: np.ndarray) -> bool:
        """Paste with RGB `gains`. Return False, with no change, if the pose is invalid."""
        transform = self._slide_outward(cutout, transform)
        is_visible = self._is_in_view(transform.apply(cutout.tip_points))
        if is_visible.mean() < MIN_IN_VIEW_FRACTION:
            return False
        corners = cutout.transform_box(transform, is_visible) / (2 * self._size)
        box = Box(cutout.class_name, *corners.clip(0, 1).tolist())
        if box.x1 >= box.x2 or box.y1 >= box.y2:
            return False
        if any(order.is_violated([*self.boxes, box]) for order in self._orders):
            return False

        # OpenCV's origin is the first pixel's center.
        offset = complex(transform.apply(np.array(cutout.origin))) - (0.5 + 0.5j)
        rgba = cv2.warpAffine(cutout.rgba, transform._replace(offset=offset).matrix, self._size)
        alpha = (rgba[..., 3] * self._fov_mask) * np.float32(1 / 255)
        occlusions = self._occlusions + [crop_to_box(alpha, other).mean() for other in self.boxes]
        if (occlusions > MAX_OCCLUDED_FRACTION).any():
            return False

        ambient_color = np.array(cv2.mean(self.image, (alpha > 0).view(np.uint8)))[:3]
        relighting = ((ambient_color + 8) / (cutout.ambient_color + 8)) ** RELIGHTING_EXPONENT
        # The illumination changes mostly in intensity. The rest of the ratio is the tissue's color.
        relighting = np.sqrt(relighting * relighting.mean())
        foreground = cv2.transform(rgba, np.eye(3, 4) * (gains * relighting)[:, None])
        self.image = np.asarray(cv2.blendLinear(foreground, self.image, alpha, 1 - alpha))
        self.boxes.append(box)
        self._occlusions = np.append(occlusions, 0)
        return True

    def _slide_outward(self, cutout: Cutout, transform: Transform) -> Transform:
        """Move the instrument along its shaft until its truncated end is out of view."""
        direction = transform._replace(offset=0).apply(np.array(cutout.direction))
        shifts = SLIDE_DISTANCES * max(self._size) * direction / abs(direction)
        is_exposed = self._is_in_view(transform.apply(cutout.cut_points) + shifts[:, None]).any(1)
        return transform._replace(offset=transform.offset + shifts[is_exposed.argmin()])

    def _is_in_view(self, points: Points) -> np.ndarray:
        x = (points.real + 1).clip(0, self._size.width + 1).astype(int)
        y = (points.imag + 1).clip(0, self._size.height + 1).astype(int)
        return np.asarray(self._padded_fov_mask[y, x] > 0)
