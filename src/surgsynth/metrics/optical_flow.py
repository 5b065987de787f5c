"""Dense correspondence between two views or two consecutive frames, by DIS optical flow.

The flow is signed and two-dimensional, because raw stereo is not rectified.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from surgsynth.core.color import compute_fov_mask
from surgsynth.core.types import ImageArray

FloatArray = NDArray[np.float32]

MAX_FORWARD_BACKWARD_ERROR = 1.0
_PYRAMID_SEARCH_RADIUS = 8
"""The largest global shift, in pixels, that DIS recovers without initialization."""


@dataclass(frozen=True)
class Correspondence:
    flow: FloatArray
    """[height, width, 2]: the x and y displacement of each pixel of the first image."""
    valid_mask: NDArray[np.bool_]
    """Pixels that are in both fields of view, and pass the forward-backward occlusion check."""
    shift: tuple[int, int] = (0, 0)
    """The global translation that initialized the flow."""

    @classmethod
    def estimate(cls, first: ImageArray, second: ImageArray) -> "Correspondence":
        shift = _estimate_global_shift(first, second)
        shifts = [(0, 0), shift] if max(map(abs, shift)) > _PYRAMID_SEARCH_RADIUS else [(0, 0)]
        candidates = (cls._from_shift(first, second, initial_shift) for initial_shift in shifts)
        return max(candidates, key=lambda candidate: int(candidate.valid_mask.sum()))

    @classmethod
    def _from_shift(
        cls, first: ImageArray, second: ImageArray, shift: tuple[int, int]
    ) -> "Correspondence":
        flow = _compute_flow(first, second, shift)
        backward_flow = _compute_flow(second, first, (-shift[0], -shift[1]))
        error = np.linalg.norm(flow + _warp_backward(backward_flow, flow), axis=2)
        second_fov = _warp_backward(compute_fov_mask(second).astype(np.float32), flow) > 0.99
        valid_mask = compute_fov_mask(first) & second_fov & (error < MAX_FORWARD_BACKWARD_ERROR)
        return cls(flow, valid_mask, shift)

    def warp(self, second: np.ndarray) -> FloatArray:
        """Resample `second` onto the pixel grid of the first image."""
        return _warp_backward(second.astype(np.float32), self.flow)

    def estimate_flow(self, first: ImageArray, second: ImageArray) -> FloatArray:
        """Estimate the flow between modified versions of the images, from the same `shift`."""
        return _compute_flow(first, second, self.shift)

    def compute_masked_mean(self, values: np.ndarray) -> float:
        return float(values[self.valid_mask].mean())


def _estimate_global_shift(first: ImageArray, second: ImageArray) -> tuple[int, int]:
    top = first.shape[0] // 5
    left = first.shape[1] * 3 // 10
    template = _apply_high_pass(first)[top:-top, left:-left]
    correlation = cv2.matchTemplate(_apply_high_pass(second), template, cv2.TM_CCOEFF_NORMED)
    x, y = cv2.minMaxLoc(correlation)[3]
    return x - left, y - top


def _apply_high_pass(image: ImageArray) -> np.ndarray:
    gray = _convert_to_gray(image).astype(np.float32)
    return gray - cv2.GaussianBlur(gray, (0, 0), max(gray.shape) / 32)


def _compute_flow(first: ImageArray, second: ImageArray, shift: tuple[int, int]) -> FloatArray:
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    matrix = np.array([[1, 0, -shift[0]], [0, 1, -shift[1]]], np.float32)
    aligned = cv2.warpAffine(
        _convert_to_gray(second), matrix, first.shape[1::-1], borderMode=cv2.BORDER_REPLICATE
    )
    initial_flow = np.zeros((*aligned.shape, 2), np.float32)
    residual_flow = estimator.calc(_convert_to_gray(first), aligned, initial_flow)
    return np.asarray(residual_flow + np.array(shift), np.float32)


def _warp_backward(values: FloatArray, flow: FloatArray) -> FloatArray:
    """Sample `values` at each pixel plus its flow. Samples outside the image are zero."""
    x, y = np.indices(flow.shape[:2], np.float32)[::-1] + np.moveaxis(flow, 2, 0)
    return np.asarray(cv2.remap(values, x, y, cv2.INTER_LINEAR))


def _convert_to_gray(image: ImageArray) -> ImageArray:
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
