"""An instrument that is cropped from its frame, with the geometry that posing needs."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from surgsynth.core.geometry import get_image_size, transform_boxes
from surgsynth.core.types import Box, ImageArray
from surgsynth.segmentation.masks import (
    ANALYSIS_SIZE,
    Mask,
    compute_convex_fov_mask,
    compute_fov_edge,
    dilate_mask,
    get_center_and_size,
    list_mask_points,
    make_box_mask,
)

Points = NDArray[np.complex128]

MAX_SAMPLE_POINTS = 200
FEATHER_STD = 0.5
"""Of the Gaussian that softens the outline, in pixels at `ANALYSIS_SIZE`."""
AMBIENT_RADIUS = 8
"""The width of the surrounding region that gives the illumination, in the same pixels."""


class Transform(NamedTuple):
    """The similarity z -> factor * z + offset, which conjugates z first if `is_mirrored`."""

    factor: complex
    offset: complex
    is_mirrored: bool

    def apply(self, points: Points) -> Points:
        return self.factor * (points.conj() if self.is_mirrored else points) + self.offset

    @property
    def matrix(self) -> np.ndarray:
        """[2, 3]: the same as an affine matrix."""
        origin, x_unit, y_unit = self.apply(np.array([0, 1, 1j]))
        columns = np.array([x_unit - origin, y_unit - origin, origin])
        return np.array([columns.real, columns.imag])


@dataclass(frozen=True)
class Cutout:
    """Its points are in pixels, relative to the center of its box."""

    class_name: str
    frame_index: int
    rgba: NDArray[np.uint8]
    """[height, width, 4], not premultiplied."""
    origin: complex
    """The center of the first pixel of `rgba`."""
    box_size: tuple[float, float]
    tip_points: Points
    """A sample of the mask inside the box, which includes the vertices of its convex hull."""
    cut_points: Points
    """Where the edge of the source's field of view truncates the instrument."""
    position: complex
    """The center of the box, relative to that of the source's field of view."""
    direction: complex
    """The unit vector from the tip to where the instrument enters the field of view."""
    ambient_color: np.ndarray
    """The mean RGB around the instrument."""

    @classmethod
    def from_mask(cls, image: ImageArray, box: Box, mask: Mask, frame_index: int) -> Self | None:
        """Return None if no pixel of `mask` is in `box`."""
        size = get_image_size(image)
        center, box_size = get_center_and_size(box, size)
        tip_points = list_mask_points(mask & make_box_mask(box, size)) - center
        if not len(tip_points):
            return None
        fov_mask = compute_convex_fov_mask(image)
        cut_points = list_mask_points(mask & compute_fov_edge(fov_mask)) - center
        position = center - get_fov_center(fov_mask)
        shaft = cut_points.mean() - tip_points.mean() if len(cut_points) else position

        scale = max(1, max(size) / ANALYSIS_SIZE)
        region = dilate_mask(mask, round(AMBIENT_RADIUS * scale))
        x, y, width, height = cv2.boundingRect(region)
        alpha = cv2.GaussianBlur(mask * np.uint8(255), (0, 0), FEATHER_STD * scale)
        return cls(
            class_name=box.name,
            frame_index=frame_index,
            rgba=np.dstack([image, alpha])[y : y + height, x : x + width].copy(),
            origin=complex(x + 0.5, y + 0.5) - center,
            box_size=box_size,
            tip_points=_sample_points(tip_points),
            cut_points=_sample_points(cut_points),
            position=position,
            direction=complex(np.exp(1j * np.angle(shaft))),
            ambient_color=np.array(cv2.mean(image, (region - mask) & fov_mask))[:3],
        )

    def transform_box(self, transform: Transform, is_visible: np.ndarray) -> np.ndarray:
        """Return x1, y1, x2, y2 of the visible `tip_points`, with the label's margins around them.

        Transforming the label itself would ignore how the tip lies inside it.
        """
        half_size = np.array(self.box_size) / 2
        margins = np.hstack([-half_size, half_size]) - _bound_points(self.tip_points)
        margins = np.sort(margins.reshape(2, 2), axis=0).reshape(1, 4)
        linear = transform._replace(offset=0).matrix
        bounds = _bound_points(transform.apply(self.tip_points[is_visible]))
        return np.asarray(bounds + transform_boxes(margins, linear)[0])


def get_fov_center(fov_mask: Mask) -> complex:
    x, y, width, height = cv2.boundingRect(fov_mask)
    return complex(x + width / 2, y + height / 2)


def _bound_points(points: Points) -> np.ndarray:
    return np.array([points.real.min(), points.imag.min(), points.real.max(), points.imag.max()])


def _sample_points(points: Points) -> Points:
    if len(points) <= MAX_SAMPLE_POINTS:
        return points
    coordinates = np.stack([points.real, points.imag], 1).astype(np.float32)
    hull_indices = cv2.convexHull(coordinates, returnPoints=False).ravel().astype(int)
    return np.concatenate([points[hull_indices], points[:: len(points) // MAX_SAMPLE_POINTS]])
