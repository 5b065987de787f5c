"""The mask of a whole instrument from a box around its tip, and a quality score for it.

Given only the box, SAM 2 segments only the tip. So it is prompted again along each likely
direction of the shaft, and the best of all its masks is selected.
"""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import TypeAdapter

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.types import Box, Boxes, ImageArray
from surgsynth.runtime.device import Runtime
from surgsynth.segmentation.cache import read_or_compute
from surgsynth.segmentation.masks import (
    ANALYSIS_SIZE,
    Mask,
    compute_convex_fov_mask,
    compute_fov_edge,
    decode_mask,
    dilate_mask,
    encode_mask,
    fill_convex_hull,
    get_center_and_size,
    limit_size,
    list_mask_points,
    make_box_mask,
)
from surgsynth.segmentation.sam import SAM2_WEIGHTS, ImageEmbedding, Sam2
from surgsynth.segmentation.shaft import estimate_shaft_direction

MIN_GOOD_QUALITY = 0.7
ALGORITHM_VERSION = 1
"""Part of the cache key. Increase it when the masks or their scores change."""
SHAFT_PROMPT_POSITIONS = (0.55, 0.85)
"""As fractions of the distance from the tip to the edge of the field of view."""
MIN_SHAFT_AREA = 20
MIN_SHAFT_SOLIDITY = 0.9
MAX_SHAFT_WIDTH = 0.35
"""As a fraction of the frame's shorter side. A wider region is usually tissue."""
MIN_COMPONENT_FRACTION = 0.1
"""Of the largest overlap that any connected component has with the tip."""
DETACHED_SCORE = 0.75
"""The factor for a mask that does not reach the edge of the field of view."""

_CACHE_ENTRY = TypeAdapter(list[tuple[str, float]])


class InstrumentMask(NamedTuple):
    mask: Mask
    quality: float
    """From 0 to 1: SAM 2's predicted IoU, times factors for an implausible shape."""

    @property
    def is_good(self) -> bool:
        return self.quality >= MIN_GOOD_QUALITY


class InstrumentSegmenter:
    """Caches its masks on disk. SAM 2 is loaded on the first cache miss."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @cached_property
    def _sam(self) -> Sam2:
        return Sam2(self._runtime)

    def segment_frame(self, image: ImageArray, boxes: Boxes) -> list[InstrumentMask]:
        """Return a mask of the size of `image` for each of `boxes`."""
        if not boxes:
            return []
        size = get_image_size(image)
        corners = np.round([box[1:] for box in boxes], 4).tolist()
        settings = repr((ALGORITHM_VERSION, SAM2_WEIGHTS.sha256, size, corners)).encode()

        def compute_entries() -> list[tuple[str, float]]:
            embedding = self._sam.encode_image(image)
            results = (
                _PromptSearch(self._sam, embedding, image, box).select_mask() for box in boxes
            )
            return [(encode_mask(mask), quality) for mask, quality in results]

        entries = read_or_compute([settings, image.tobytes()], _CACHE_ENTRY, compute_entries)
        return [InstrumentMask(decode_mask(counts, size), score) for counts, score in entries]


class _PromptSearch:
    """The prompts and candidate masks of one box, at `ANALYSIS_SIZE`."""

    def __init__(self, sam: Sam2, embedding: ImageEmbedding, image: ImageArray, box: Box) -> None:
        self._sam = sam
        self._box = box
        self._output_size = get_image_size(image)
        self._size = limit_size(self._output_size, ANALYSIS_SIZE)
        self._embedding = embedding._replace(size=self._size)
        self._image = resize_image(image, self._size)
        self._fov_mask = compute_convex_fov_mask(self._image)
        self._box_mask = make_box_mask(box, self._size)
        self._tip_predictions = sam.predict_masks(
            self._embedding, np.array([box.to_pixels(self._size)])
        )
        logits, ious = self._tip_predictions
        self._tip_mask = self._threshold_logits(logits[ious.argmax()]) & self._box_mask

    def select_mask(self) -> InstrumentMask:
        if not self._tip_mask.any():
            return self._create_fallback()
        shaft_predictions = self._sam.predict_masks(self._embedding, *self._create_prompts())
        logits, ious = map(
            np.concatenate, zip(self._tip_predictions, shaft_predictions, strict=True)
        )
        masks = [self._select_components(self._threshold_logits(values)) for values in logits]
        qualities = ious * [self._score_plausibility(mask) for mask in masks]
        best = qualities.argmax()
        # The logits give a smoother outline at the output size than the small mask does.
        region = resize_image(dilate_mask(masks[best], 1), self._output_size) > 0
        mask = (
            cv2.resize(logits[best], self._output_size, interpolation=cv2.INTER_CUBIC) > 0
        ) & region
        if not mask.any():
            return self._create_fallback()
        return InstrumentMask(mask.view(np.uint8), round(float(qualities[best]), 3))

    def _create_fallback(self) -> InstrumentMask:
        return InstrumentMask(make_box_mask(self._box, self._output_size), 0)

    def _create_prompts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a box and three points for the edges' direction, and each way along the tip."""
        tip_points = list_mask_points(self._tip_mask)
        centroid = tip_points.mean()
        axis = np.exp(0.5j * np.angle(np.square(tip_points - centroid).mean()))
        depths = cv2.distanceTransform(self._tip_mask, cv2.DIST_L2, 3)[self._tip_mask > 0]
        x1, y1, x2, y2 = self._box.to_pixels(self._size)
        margin = 0.6 * min(get_center_and_size(self._box, self._size)[1]) * (1 + 1j)
        fov_offsets = list_mask_points(self._fov_mask) - centroid
        boxes = []
        points = []
        edge_direction = estimate_shaft_direction(self._image, self._fov_mask, self._box)
        for direction in (edge_direction, axis, -axis):
            offsets = fov_offsets / direction
            shaft = direction * offsets.real[np.abs(offsets.imag) < 1.5].max(initial=0)
            low = centroid + shaft - margin
            high = centroid + shaft + margin
            boxes.append(
                [min(x1, low.real), min(y1, low.imag), max(x2, high.real), max(y2, high.imag)]
            )
            shaft_points = [centroid + position * shaft for position in SHAFT_PROMPT_POSITIONS]
            points.append([tip_points[depths.argmax()], *shaft_points])
        return np.clip(boxes, 0, 2 * self._size), np.stack([np.real(points), np.imag(points)], -1)

    def _threshold_logits(self, logits: np.ndarray) -> Mask:
        return np.asarray((cv2.resize(logits, self._size) > 0) & self._fov_mask, np.uint8)

    def _select_components(self, mask: Mask) -> Mask:
        """Keep the connected components that overlap the tip."""
        count, components = cv2.connectedComponents(mask)
        labels = components.astype(int)
        overlaps = np.bincount(labels[mask & self._tip_mask > 0], minlength=count)
        return np.asarray((overlaps > MIN_COMPONENT_FRACTION * overlaps.max())[labels], np.uint8)

    def _score_plausibility(self, mask: Mask) -> float:
        """Return 1 if `mask` is the tip, and a narrow, convex shaft that leaves the view."""
        overlap = (mask & self._tip_mask).sum()
        tip_recall = overlap / self._tip_mask.sum()
        tip_precision = overlap / max(1, int((mask & self._box_mask).sum()))
        score = tip_recall**0.5 * tip_precision**0.25
        if (mask & compute_fov_edge(self._fov_mask)).sum() < 3:
            score *= DETACHED_SCORE
        outside_box = 1 - dilate_mask(self._box_mask, 2)
        shaft_mask = mask & outside_box
        if shaft_mask.sum() > MIN_SHAFT_AREA:
            solidity = shaft_mask.sum() / (fill_convex_hull(shaft_mask) & outside_box).sum()
            width = 2 * cv2.distanceTransform(np.pad(shaft_mask, 1), cv2.DIST_L2, 3).max()
            score *= min(1, solidity / MIN_SHAFT_SOLIDITY)
            score *= min(1, MAX_SHAFT_WIDTH * min(self._size) / width)
        return float(score)
