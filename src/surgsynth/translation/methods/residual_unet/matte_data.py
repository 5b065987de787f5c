"""Augmented crops for the matte network, with drawn sutures, shafts and shadows.

The drawn ones have exact edges and random colors, which the labelled frames lack.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from surgsynth.core.geometry import get_image_size
from surgsynth.core.types import ImageArray
from surgsynth.data.transforms import images_to_tensor
from surgsynth.segmentation.masks import Trimap, dilate_mask

MAX_LOG_SCALE = 0.35
MAX_LOG_GAIN = 0.35
MAX_LOG_TINT = 0.1
CENTERING_PROBABILITY = 0.5
"""That a crop is centered on an instrument."""
SHADOW_PROBABILITY = 0.3
SUTURE_PROBABILITY = 0.5
SHAFT_PROBABILITY = 0.2
SUTURE_WIDTHS = (0.003, 0.012)
SHAFT_WIDTHS = (0.02, 0.09)
"""As fractions of the frame's longer side."""
MIN_DRAWN_CONTRAST = 70
"""The distance in RGB between a drawn object and the mean color under it."""
OUTLINE_FRACTION = 0.005
"""The width of a mask's inexact outline, relative to the frame's longer side."""
MIN_OUTLINE_CONTRAST = 40
_SUBPIXEL_BITS = 3


class MatteBatch(NamedTuple):
    images: Tensor
    targets: Tensor
    weights: Tensor
    """[N, 1, H, W] like `targets`: 0 where the label is unknown."""


class MatteSampler:
    def __init__(self, frames: Sequence[tuple[ImageArray, Trimap]]) -> None:
        self._images = [image for image, _ in frames]
        self._labels = [_encode_labels(*frame) for frame in frames]
        self._instrument_points = [np.argwhere(trimap.instrument) for _, trimap in frames]

    def sample_batch(self, count: int, size: int, device: torch.device) -> MatteBatch:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        crops = [self._sample_crop(size, rng) for _ in range(count)]
        images, labels = (torch.from_numpy(np.stack(arrays)) for arrays in zip(*crops, strict=True))
        targets, weights = (labels.to(device).permute(0, 3, 1, 2) / 255).split(1, 1)
        return MatteBatch(images_to_tensor(images, device), targets, weights)

    def _sample_crop(self, size: int, rng: np.random.Generator) -> tuple[ImageArray, np.ndarray]:
        index = rng.integers(len(self._images))
        frame_size = get_image_size(self._images[index])
        points = self._instrument_points[index]
        center = rng.random(2) * frame_size
        if len(points) and rng.random() < CENTERING_PROBABILITY:
            center = points[rng.integers(len(points))][::-1] + rng.normal(0, size / 4, 2)
        scale = np.exp(rng.uniform(-MAX_LOG_SCALE, MAX_LOG_SCALE))
        matrix = cv2.getRotationMatrix2D(center.tolist(), rng.uniform(0, 360), scale)
        matrix[:, 2] = matrix[:, 2] + size / 2 - center
        image, labels = (
            np.asarray(
                cv2.warpAffine(array, matrix, (size, size), borderMode=cv2.BORDER_REFLECT), np.uint8
            )
            for array in (self._images[index], self._labels[index])
        )
        if rng.random() < SHADOW_PROBABILITY:
            image = _add_shadow(image, max(frame_size), rng)
        for probability, widths in (
            (SHAFT_PROBABILITY, SHAFT_WIDTHS),
            (SUTURE_PROBABILITY, SUTURE_WIDTHS),
        ):
            if rng.random() < probability:
                width = max(frame_size) * rng.uniform(*widths)
                image, labels = _add_object(image, labels, width, rng)
        gains = MAX_LOG_GAIN * rng.uniform(-1, 1) + MAX_LOG_TINT * rng.uniform(-1, 1, 3)
        return np.asarray(cv2.transform(image, np.diag(np.exp(gains)))), labels


def _encode_labels(image: ImageArray, trimap: Trimap) -> np.ndarray:
    """Return [H, W, 2]: the target and the weight, from 0 to 255.

    A mask's outline is inexact. There, the target is the pixel's distance from the surface's color,
    relative to the largest such distance nearby, or is unknown if that is small.
    """
    width = round(OUTLINE_FRACTION * max(image.shape))
    near = dilate_mask(trimap.instrument, 1)
    is_outline = near & dilate_mask(1 - trimap.instrument, width) > 0
    outside = (1 - near)[..., None].astype(np.float32)
    sums = cv2.GaussianBlur(np.dstack([image * outside, outside]), (0, 0), max(2, width))
    distances = np.linalg.norm(image - sums[..., :3] / (sums[..., 3:] + 1e-6), axis=2)
    max_distances = cv2.dilate(distances.astype(np.float32), np.ones((5, 5), np.uint8))
    alpha = (distances / (0.75 * max_distances + 1) - 0.15).clip(0, 1)
    is_known = (trimap.instrument | trimap.surface) > 0
    targets = np.where(is_outline, alpha, trimap.instrument)
    weights = is_known & (~is_outline | (max_distances > MIN_OUTLINE_CONTRAST))
    return (255 * np.dstack([targets, weights])).astype(np.uint8)


def _draw_curve(size: int, width: float, rng: np.random.Generator) -> np.ndarray:
    """Return the coverage, in [0, 1], of a random Bézier curve. A wide one is nearly straight."""
    start, end = rng.uniform(-0.3, 1.3, (2, 2)) * size
    control = (start + end) / 2 + rng.normal(0, size / max(2, width), 2) * 2
    t = np.linspace(0, 1, 24)[:, None]
    points = (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end
    canvas = np.zeros((2 * size, 2 * size), np.uint8)
    vertices = (2 * points * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(canvas, [vertices], False, [255], max(2, round(2 * width)), shift=_SUBPIXEL_BITS)
    return cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA) * np.float32(1 / 255)


def _add_shadow(image: ImageArray, frame_length: int, rng: np.random.Generator) -> ImageArray:
    width = frame_length * rng.uniform(SUTURE_WIDTHS[1], SHAFT_WIDTHS[1])
    coverage = cv2.GaussianBlur(_draw_curve(len(image), width, rng), (0, 0), 1 + width / 6)
    return (image * (1 - rng.uniform(0.2, 0.6) * coverage[..., None])).astype(np.uint8)


def _add_object(
    image: ImageArray, labels: np.ndarray, width: float, rng: np.random.Generator
) -> tuple[ImageArray, np.ndarray]:
    alpha = cv2.GaussianBlur(_draw_curve(len(image), width, rng), (0, 0), rng.uniform(0.3, 1))
    color = rng.uniform(0, 255) + rng.uniform(0, 90) * rng.normal(size=3)
    background = np.array(cv2.mean(image, (alpha > 0.5).view(np.uint8)))[:3]
    color = color.clip(0, 255)
    # An object with the surface's own hue would be indistinguishable from a shadow or a ridge.
    hue_difference = color / (color.mean() + 20) - background / (background.mean() + 20)
    if np.linalg.norm(color - background) < MIN_DRAWN_CONTRAST or abs(hue_difference).max() < 0.15:
        return image, labels
    depth = cv2.GaussianBlur(alpha, (0, 0), max(0.5, width / 4))
    shading = 1 + rng.uniform(0, 1) * (depth[..., None] - 0.8)
    foreground = (shading * color.astype(np.float32)).clip(0, 255).astype(np.uint8)
    return (
        np.asarray(cv2.blendLinear(foreground, image, alpha, 1 - alpha)),
        np.asarray(cv2.blendLinear(np.full_like(labels, 255), labels, alpha, 1 - alpha)),
    )
