"""Precision, recall, F1 and the confusion matrix of boxes that are matched at an IoU of 0.5."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pycocotools.mask import iou

from surgsynth.core.types import Box, Detection

IOU_THRESHOLD = 0.5
CONFIDENCE_GRID = tuple(percent / 100 for percent in range(1, 100))


class MatchCounts(NamedTuple):
    """A ratio of these counts is 0 if its denominator is."""

    true_positives: int
    false_positives: int
    false_negatives: int

    @property
    def precision(self) -> float:
        return self.true_positives / max(1, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        return self.true_positives / max(1, self.true_positives + self.false_negatives)

    @property
    def f1(self) -> float:
        error_count = self.false_positives + self.false_negatives
        return 2 * self.true_positives / max(1, 2 * self.true_positives + error_count)


class BoxMatch(NamedTuple):
    """A false positive has no `target_class`, and a false negative has no `detected_class`."""

    target_class: str | None
    detected_class: str | None
    confidence: float


@dataclass(frozen=True)
class ConfusionMatrix:
    """The counts of matches between labels and detections of any class.

    Attributes:
        classes: The class names. The background follows them, as the last row and column.
        counts: `counts[i][j]` labels of class i were detected as class j.
    """

    classes: list[str]
    counts: list[list[int]]

    @classmethod
    def from_matches(cls, matches: Iterable[BoxMatch], class_names: Sequence[str]) -> Self:
        indices = {name: index for index, name in enumerate([*class_names, None])}
        counts = [[0] * len(indices) for _ in indices]
        for match in matches:
            counts[indices[match.target_class]][indices[match.detected_class]] += 1
        return cls(list(class_names), counts)

    def get_table(self) -> list[list[str]]:
        """Return the counts as rows of text, with a header."""
        names = [*self.classes, "Background"]
        rows = [[name, *map(str, row)] for name, row in zip(names, self.counts, strict=True)]
        return [["Label \\ detection", *names], *rows]


def match_boxes(
    targets: Sequence[Box],
    detections: Sequence[Detection],
    ignored: Sequence[Box] = (),
    *,
    class_agnostic: bool = False,
) -> list[BoxMatch]:
    """Match one frame's boxes as COCO does: by decreasing confidence, each to its highest IoU.

    Removing the least confident detections therefore changes no other detection's match. An
    unmatched detection is omitted if half of it lies in an `ignored` region of its class.
    """
    detections = sorted(detections, key=lambda detection: -detection.confidence)
    boxes = [detection.box for detection in detections]
    ious = _compute_ious(boxes, targets)
    if not class_agnostic:
        ious *= _compare_classes(boxes, targets)
    overlaps = _compute_ious(boxes, ignored, is_crowd=True) * _compare_classes(boxes, ignored)
    is_ignored = (overlaps >= IOU_THRESHOLD).any(1)
    matches = []
    unmatched_targets = dict(enumerate(targets))
    for index, (box, confidence) in enumerate(detections):
        target_index = max(reversed(unmatched_targets), key=ious[index].item, default=None)
        if target_index is not None and ious[index, target_index] >= IOU_THRESHOLD:
            matches.append(BoxMatch(unmatched_targets.pop(target_index).name, box.name, confidence))
        elif not is_ignored[index]:
            matches.append(BoxMatch(None, box.name, confidence))
    return matches + [BoxMatch(target.name, None, 0) for target in unmatched_targets.values()]


def count_matches(matches: Sequence[BoxMatch], thresholds: Sequence[float]) -> list[MatchCounts]:
    """Count per-class `matches` at each of the positive confidence `thresholds`."""
    confidences = np.array([match.confidence for match in matches])
    has_target = np.array([match.target_class is not None for match in matches], bool)
    counts = []
    for threshold in thresholds:
        is_detected = confidences >= threshold
        masks = is_detected & has_target, is_detected & ~has_target, ~is_detected & has_target
        counts.append(MatchCounts(*(int(mask.sum()) for mask in masks)))
    return counts


def select_best_confidence(f1_curves: Iterable[Sequence[float]]) -> tuple[float | None, float]:
    """Return the confidence with the best mean of per-class `f1_curves`, and that mean.

    The curves are over `CONFIDENCE_GRID`. Ties go to their median confidence, which has the widest
    margin. The confidence is None if every F1 is 0.
    """
    means = np.array(list(map(fmean, zip(*f1_curves, strict=True))))
    best_indices = np.flatnonzero(means == means.max())
    confidence = CONFIDENCE_GRID[best_indices[len(best_indices) // 2]]
    return confidence if means.any() else None, float(means.max())


def _compute_ious(
    boxes: Sequence[Box], references: Sequence[Box], is_crowd: bool = False
) -> NDArray[np.float64]:
    """Return [boxes, references]. With `is_crowd`, the denominator is the area of the box."""
    if not boxes or not references:
        return np.zeros((len(boxes), len(references)))
    boxes_xywh = (
        np.array([(x1, y1, x2 - x1, y2 - y1) for _, x1, y1, x2, y2 in group], float)
        for group in (boxes, references)
    )
    return iou(*boxes_xywh, len(references) * [int(is_crowd)])


def _compare_classes(boxes: Sequence[Box], references: Sequence[Box]) -> NDArray[np.bool_]:
    is_equal = [box.name == reference.name for box in boxes for reference in references]
    return np.array(is_equal, bool).reshape(len(boxes), len(references))
