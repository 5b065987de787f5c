"""Data association for one tool: which box of each frame, if any, is that tool."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from surgsynth.tracking.observations import FloatArray, Observations, Timeline, iter_frame_slices

MAX_SPEED = 2.0
"""In frame diagonals per second."""
MIN_TOLERANCE = 0.05
"""In frame diagonals."""
# Costs have the unit of a path's reward, which is its scores integrated over seconds.
START_COST = 0.15
MAX_LINK_COST = 0.06


@dataclass(frozen=True)
class Gate:
    """The limits on two consecutive boxes of one tool."""

    period: float
    max_interval: float
    """In seconds."""
    max_speed: float
    """In pixels per second."""
    tolerance: float
    """The pixels by which a box may miss its predicted position."""

    @classmethod
    def create(cls, observations: Observations, timeline: Timeline, max_gap: float) -> "Gate":
        return cls(
            period=timeline.period,
            max_interval=max_gap + 1.5 * timeline.period,  # timestamps may be rounded
            max_speed=MAX_SPEED * timeline.diagonal,
            tolerance=max(MIN_TOLERANCE * timeline.diagonal, np.median(observations["size"])),
        )

    @property
    def short_interval(self) -> float:
        """The most seconds between two boxes from which a velocity is derived: three frames."""
        return min(self.max_interval, 3.5 * self.period)

    def admit_links(self, distances: FloatArray, intervals: FloatArray) -> np.ndarray:
        is_reachable = distances <= self.tolerance + self.max_speed * intervals
        return is_reachable & (intervals <= self.max_interval)

    def split_path(self, path: Observations) -> list[Observations]:
        """Split at long gaps and at jumps that no tool can make. Neither counts as motion."""
        distances = np.linalg.norm(np.diff(path["center"], axis=0), axis=1)
        is_linked = self.admit_links(distances, np.diff(path["time"]))
        return np.split(path, np.flatnonzero(~is_linked) + 1)


def select_path(observations: Observations, gate: Gate) -> Observations:
    """Return the sequence of boxes, at most one per frame, that best describes one tool.

    The Viterbi algorithm maximizes the scores, less a cost for each start and for each departure
    from constant velocity. So a false box is dropped, even with a higher score, unless it persists.
    """
    times = np.ascontiguousarray(observations["time"])
    centers = observations["center"]
    past_velocities = _estimate_velocities(times, centers, gate)
    future_velocities = -_estimate_velocities(-times[::-1], centers[::-1], gate)[::-1]
    # The last element, at index -1, is the empty path.
    totals = np.zeros(len(observations) + 1)
    predecessors = np.full(len(observations), -1)
    best_index = -1
    for frame in iter_frame_slices(times):
        window = np.arange(times.searchsorted(times[frame.start] - gate.max_interval), frame.start)
        intervals = times[frame.start] - times[window]
        offsets = centers[frame, None] - centers[window]
        errors = np.fmin(
            np.linalg.norm(offsets - past_velocities[window] * intervals[:, None], axis=2),
            np.linalg.norm(offsets - future_velocities[frame, None] * intervals[:, None], axis=2),
        )
        distances = np.linalg.norm(offsets, axis=2)
        errors = np.where(np.isnan(errors), distances, errors)
        costs = np.minimum(gate.period * errors / gate.tolerance, MAX_LINK_COST)
        costs[~gate.admit_links(distances, intervals)] = np.inf
        candidates = np.append(window, best_index)
        options = totals[candidates] - np.column_stack([costs, np.full(len(costs), START_COST)])
        predecessors[frame] = candidates[options.argmax(1)]
        totals[frame] = options.max(1) + gate.period * observations["score"][frame]
        best_index = max(best_index, *range(frame.start, frame.stop), key=totals.__getitem__)
    is_selected = np.zeros(len(observations), bool)
    while best_index >= 0:
        is_selected[best_index] = True
        best_index = predecessors[best_index]
    return observations[is_selected]


def _estimate_velocities(times: FloatArray, centers: FloatArray, gate: Gate) -> FloatArray:
    """Return each box's velocity from the nearest recent box, or NaN if there is none."""
    velocities = np.full(centers.shape, np.nan)
    for frame in iter_frame_slices(times):
        start = times.searchsorted(times[frame.start] - gate.short_interval)
        if start < frame.start:
            nearest = start + cdist(centers[frame], centers[start : frame.start]).argmin(1)
            intervals = times[frame] - times[nearest]
            velocities[frame] = (centers[frame] - centers[nearest]) / intervals[:, None]
    return velocities


def merge_duplicates(observations: Observations, min_score: float) -> Observations:
    """Average the boxes of one tool in each frame, such as one on each jaw of open tweezers.

    Otherwise the position would jump whenever their ranks change. A box's weight is its score above
    `min_score`, so that the average is also continuous when the box appears.
    """
    merged = observations.copy()
    is_kept = np.ones(len(observations), bool)
    for frame in iter_frame_slices(observations["time"]):
        for index in range(frame.start, frame.stop - 1):
            if is_kept[index]:
                others = np.arange(index, frame.stop)[is_kept[index : frame.stop]]
                cluster = others[find_duplicates(observations[others], observations[index])]
                weights = np.maximum(observations["score"][cluster] - min_score, 1e-6)
                merged["center"][index] = np.average(observations["center"][cluster], 0, weights)
                is_kept[cluster[1:]] = False
    return merged[is_kept]


def find_duplicates(observations: Observations, box: np.void) -> np.ndarray:
    """Return whether each of `observations` overlaps `box` by a third or more along both axes."""
    offsets = np.abs(observations["center"] - box["center"])
    return (offsets <= (observations["size"] + box["size"]) / 3).all(1)
