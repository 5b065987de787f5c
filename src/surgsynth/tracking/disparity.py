"""Disparity, from tracks that were built independently in the two views."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from surgsynth.tracking.tracks import Track


def assign_disparities(left_tracks: Sequence[Track], right_tracks: Sequence[Track]) -> None:
    """Set `disparity` in the points of `left_tracks`: x in the left view minus x in the right.

    Tracks of one class are paired greedily, and each point is used once. A good pair has a small
    vertical offset and a steady horizontal one, so the views need not be rectified.
    """
    pairs = []
    for left, right in product(left_tracks, right_tracks):
        if left.class_name == right.class_name:
            left_indices, right_indices = left.find_shared_points(right)
            offsets = (
                left.points["position"][left_indices] - right.points["position"][right_indices]
            )
            if len(offsets):
                cost = np.abs(offsets[:, 1]).mean() + offsets[:, 0].std()
                pairs.append((cost, left, right, left_indices, right_indices, offsets[:, 0]))

    is_used = {right: np.zeros(len(right.points), bool) for right in right_tracks}
    pairs.sort(key=lambda pair: pair[0])
    for _, left, right, left_indices, right_indices, disparities in pairs:
        is_free = np.isnan(left.points["disparity"][left_indices]) & ~is_used[right][right_indices]
        if is_free.mean() > 0.5:  # otherwise one of them is mostly another tool's counterpart
            left.points["disparity"][left_indices[is_free]] = disparities[is_free]
            is_used[right][right_indices[is_free]] = True
