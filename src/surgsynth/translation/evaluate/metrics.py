"""Per-frame metrics of structure, edges, detection, stereo consistency and flicker."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.types import Boxes, Detection, ImageArray
from surgsynth.data.transforms import images_to_tensor
from surgsynth.metrics.box_matching import match_boxes
from surgsynth.metrics.consistency import (
    compute_color_gap,
    compute_disparity_change,
    compute_warp_error,
)
from surgsynth.metrics.optical_flow import Correspondence
from surgsynth.metrics.preservation import compute_edge_contrast
from surgsynth.metrics.structure import compute_structure_correlation
from surgsynth.segmentation.masks import limit_size
from surgsynth.translation.evaluate.instruments import MAX_COMPARISON_SIZE

MIN_MATCHED_FRACTION = 0.05
"""Consistency is not measured between images with less overlap, such as across a scene cut."""

PredictFunction = Callable[[ImageArray], Sequence[Detection]]


class PreservationEvaluator:
    """Compares outputs with their input `image`. Without `labels`, its detections are the truth."""

    def __init__(
        self, image: ImageArray, labels: Boxes | None, predict: PredictFunction | None
    ) -> None:
        self._size = limit_size(get_image_size(image), MAX_COMPARISON_SIZE)
        self._image = resize_image(image, self._size)
        self._predict = predict
        self._targets = labels
        if predict and labels is None:
            self._targets = tuple(detection.box for detection in predict(image))

    def compute_metrics(self, output: ImageArray) -> dict[str, float]:
        metrics = {}
        contrast = compute_edge_contrast(resize_image(output, self._size), self._image)
        if contrast is not None:
            metrics["edge_contrast"] = contrast
        if self._predict and self._targets:
            matches = match_boxes(self._targets, self._predict(output))
            missed_count = sum(match.detected_class is None for match in matches)
            metrics["detector_recall"] = 1 - missed_count / len(self._targets)
        return metrics


class ConsistencyEvaluator:
    """Evaluates outputs for one frame, with optical flow that is estimated on the input.

    `views` is one image, or the left and the right. `next_left` is the next frame's left view.
    """

    def __init__(self, views: Sequence[ImageArray], next_left: ImageArray | None = None) -> None:
        self._left = views[0]
        self._stereo_flow = self._estimate_flow(views[1]) if len(views) == 2 else None
        self._temporal_flow = None if next_left is None else self._estimate_flow(next_left)

    def compute_metrics(
        self, views: Sequence[ImageArray], next_left: ImageArray | None = None
    ) -> dict[str, float]:
        """Return the metrics that the input allows. The keys are part of the JSON output."""
        left = views[0]
        pair = images_to_tensor(torch.from_numpy(np.stack([left, self._left])), torch.device("cpu"))
        metrics = {"structure": float(compute_structure_correlation(*pair.split(1)))}
        if self._stereo_flow:
            metrics["warp_error"] = compute_warp_error(left, views[1], self._stereo_flow)
            metrics["colour_gap"] = compute_color_gap(left, views[1], self._stereo_flow)
            metrics["disparity_change"] = compute_disparity_change(
                left, views[1], self._stereo_flow
            )
        if self._temporal_flow and next_left is not None:
            metrics["flicker"] = compute_warp_error(left, next_left, self._temporal_flow)
        return metrics

    def _estimate_flow(self, image: ImageArray) -> Correspondence | None:
        match = Correspondence.estimate(self._left, image)
        return match if match.valid_mask.mean() >= MIN_MATCHED_FRACTION else None
