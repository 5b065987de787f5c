"""Affine and color augmentation."""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from surgsynth.core.geometry import get_image_size, transform_boxes
from surgsynth.core.types import ImageArray
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.letterbox import PADDING_VALUE, BoxArray

MIN_VISIBLE_FRACTION = 0.1
MIN_VISIBLE_PIXELS = 2
"""Of a clipped box's width and height."""
IGNORED_CLASS = -2
"""The class id of a region that is trained on as neither object nor background."""


class Sample(NamedTuple):
    image: ImageArray
    boxes_xyxy: BoxArray
    class_ids: np.ndarray


def augment_sample(sample: Sample, config: DetectionConfig, may_flip: bool = False) -> Sample:
    """Transform `sample` at random, with PyTorch's generator, which the training loop seeds."""
    noise = (2 * torch.rand(7) - 1).numpy()
    size = np.array(get_image_size(sample.image))
    rotation = float(config.degrees * noise[0])
    scale = float(1 + config.zoom * noise[1])
    matrix = cv2.getRotationMatrix2D(((size - 1) / 2).tolist(), rotation, scale)
    matrix[:, 2] += config.shift * size * noise[2:4]
    if may_flip and torch.rand(()) < 0.5:
        matrix[0] = np.array([0, 0, size[0] - 1]) - matrix[0]
    image = cv2.warpAffine(sample.image, matrix, size.tolist(), borderValue=3 * [PADDING_VALUE])
    gains = 1 + noise[4:] * (config.hue, config.saturation, config.brightness)

    # OpenCV's origin is the first pixel's center, and that of boxes is its corner.
    boxes = transform_boxes(sample.boxes_xyxy - 0.5, matrix) + 0.5
    clipped_boxes = boxes.clip(0, np.tile(size, 2))
    full_wh = boxes[:, 2:] - boxes[:, :2]
    visible_wh = clipped_boxes[:, 2:] - clipped_boxes[:, :2]
    keep = visible_wh.prod(1) > MIN_VISIBLE_FRACTION * full_wh.prod(1)
    keep &= (visible_wh >= np.minimum(full_wh, MIN_VISIBLE_PIXELS)).all(1)
    keep |= (sample.class_ids == IGNORED_CLASS) & (visible_wh > 0).all(1)
    kept_boxes = clipped_boxes[keep].astype(np.float32)
    return Sample(_scale_hsv(np.asarray(image), gains), kept_boxes, sample.class_ids[keep])


def _scale_hsv(image: ImageArray, gains: np.ndarray) -> ImageArray:
    values = np.arange(256)[:, None] * gains
    values[:, 0] %= 180  # OpenCV's period of hue
    lookup_table = values.clip(0, 255).astype(np.uint8)[None]
    hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), lookup_table)
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))
