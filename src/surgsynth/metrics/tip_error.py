"""Localization error between the centers of detected and labelled tool tips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from surgsynth.core.size import Size
from surgsynth.core.types import Box


class TipMatches(NamedTuple):
    errors: list[float]
    """The center distance of each true positive, in pixels."""
    false_negatives: int
    false_positives: int


def match_tips(
    targets: Sequence[Box],
    detections: Sequence[Box],
    size: Size,
    ignored: Sequence[Box] = (),
    *,
    require_inside: bool = False,
) -> TipMatches:
    """Match one to one within each class, at center distances up to the target's diagonal.

    With `require_inside`, the detection's center must also lie in the target. An unmatched
    detection is not a false positive if its center is in an `ignored` region of its class.
    """
    errors: list[float] = []
    false_positives = 0
    for class_name in dict.fromkeys(box.name for box in (*targets, *detections)):
        target_corners = _select_corners(targets, class_name, size)
        regions = _select_corners(ignored, class_name, size)
        centers = _select_corners(detections, class_name, size).mean(1)
        distances = np.linalg.norm(target_corners.mean(1)[:, None] - centers, axis=-1)
        diagonals = np.linalg.norm(target_corners[:, 1] - target_corners[:, 0], axis=-1)
        is_near = distances <= diagonals[:, None]
        if require_inside:
            is_near &= _test_containment(target_corners, centers)
        pairs = linear_sum_assignment(np.where(is_near, distances, 1e9))
        errors += distances[pairs][is_near[pairs]].tolist()
        unmatched = np.delete(centers, pairs[1][is_near[pairs]], axis=0)
        is_ignored = _test_containment(regions, unmatched).any(0)
        false_positives += int((~is_ignored).sum())
    return TipMatches(errors, len(targets) - len(errors), false_positives)


def _test_containment(
    corners: NDArray[np.float64], points: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return [n, m]: whether each box of `corners` [n, 2, 2] contains each of `points` [m, 2]."""
    return np.all((points >= corners[:, :1]) & (points <= corners[:, 1:]), axis=-1)


def _select_corners(boxes: Sequence[Box], class_name: str, size: Size) -> NDArray[np.float64]:
    """Return one class's boxes as [n, 2, 2]: (x1, y1) and (x2, y2), in pixels."""
    return np.reshape([box.to_pixels(size) for box in boxes if box.name == class_name], (-1, 2, 2))
