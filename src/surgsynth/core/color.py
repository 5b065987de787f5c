"""CIELAB statistics and color transfer (Reinhard et al., 2001)."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from surgsynth.core.types import ImageArray

FOV_THRESHOLD = 24
"""A pixel is inside the field of view if any channel exceeds this intensity."""


class ColorStatistics(NamedTuple):
    """The CIELAB mean and standard deviation inside the field of view, each of shape [3]."""

    mean: NDArray[np.floating]
    std: NDArray[np.floating]

    @classmethod
    def from_images(cls, images: Iterable[ImageArray]) -> "ColorStatistics":
        subsampled = [image[::4, ::4] for image in images]
        lab = np.concatenate(
            [convert_to_lab(image)[compute_fov_mask(image)] for image in subsampled]
        )
        if not len(lab):
            return cls(np.zeros(3), np.ones(3))
        return cls(lab.mean(0, np.float64), lab.std(0, np.float64).clip(1e-3))

    def transfer_colors(self, image: ImageArray, target: "ColorStatistics") -> ImageArray:
        """Map the field of view of `image` from these statistics to those of `target`."""
        lab = (convert_to_lab(image) - self.mean) / self.std * target.std + target.mean
        rgb = cv2.cvtColor(lab.astype(np.float32), cv2.COLOR_Lab2RGB) * 255
        return np.where(compute_fov_mask(image)[..., None], rgb.round(), image).astype(np.uint8)


def convert_to_lab(image: ImageArray) -> NDArray[np.float32]:
    return np.asarray(cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab))


def compute_fov_mask(image: ImageArray) -> NDArray[np.bool_]:
    return image.max(-1) > FOV_THRESHOLD
