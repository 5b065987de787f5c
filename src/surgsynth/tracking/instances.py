"""Data association for a class with several tools: which boxes belong together."""

from bisect import bisect_right

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from surgsynth.tracking.association import Gate, find_duplicates
from surgsynth.tracking.observations import FloatArray, Observations, iter_frame_slices

HISTORY_LENGTH = 9
"""The number of recent boxes from which a tool's position is predicted."""
MIN_CONFIRMED_LENGTH = 3
STOP_PENALTY = 0.2
"""In tolerances. It is added to the error of a match that needs the tool to stop abruptly."""
STALENESS_PENALTY = 1.5
"""In tolerances per second since a tracklet's last box."""


def link_instances(observations: Observations, gate: Gate) -> list[Observations]:
    """Return the boxes of each tool, in order of first appearance. Some may be false boxes."""
    tracklets = [observations[indices] for indices in _build_tracklets(observations, gate)]
    return _join_tracklets(tracklets, gate)


def _build_tracklets(observations: Observations, gate: Gate) -> list[list[int]]:
    """Return the indices of each run of boxes that stay near their predicted positions."""
    times = observations["time"]
    tracklets: list[list[int]] = []
    active: list[list[int]] = []
    for frame in iter_frame_slices(times):
        confirmed = []
        tentative = []
        for tracklet in active:
            interval = times[frame.start] - times[tracklet[-1]]
            if len(tracklet) >= MIN_CONFIRMED_LENGTH and interval <= gate.max_interval:
                confirmed.append(tracklet)
            elif interval <= gate.short_interval:
                tentative.append(tracklet)
        # Confirmed tracklets match first, so that one begun by a false box takes none of theirs.
        indices = list(range(frame.start, frame.stop))
        unmatched = _extend_tracklets(observations, confirmed, indices, gate)
        unmatched = _extend_tracklets(observations, tentative, unmatched, gate)
        active = confirmed + tentative
        used = [index for index in indices if index not in unmatched]
        for index in unmatched:
            if not find_duplicates(observations[used], observations[index]).any():
                used.append(index)
                tracklets.append([index])
                active.append(tracklets[-1])
    return tracklets


def _extend_tracklets(
    observations: Observations, tracklets: list[list[int]], indices: list[int], gate: Gate
) -> list[int]:
    """Assign one frame's `indices` to `tracklets` by the Hungarian algorithm. Return the rest."""
    if not (tracklets and indices):
        return indices
    time = observations["time"][indices[0]]
    centers = observations["center"][indices]
    histories = (observations[tracklet[-HISTORY_LENGTH:]] for tracklet in tracklets)
    last_boxes = observations[[tracklet[-1] for tracklet in tracklets]]
    errors = np.minimum(
        cdist([_predict_center(history, time) for history in histories], centers),
        cdist(last_boxes["center"], centers) + STOP_PENALTY * gate.tolerance,
    )
    costs = errors / gate.tolerance + STALENESS_PENALTY * (time - last_boxes["time"][:, None])
    # The gain is convex, so that one close match outweighs two distant ones.
    gains = np.exp(-costs) * gate.admit_links(errors, np.array(gate.period))
    unmatched = list(indices)
    for row, column in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
        if gains[row, column]:
            tracklets[row].append(indices[column])
            unmatched.remove(indices[column])
    return unmatched


def _join_tracklets(tracklets: list[Observations], gate: Gate) -> list[Observations]:
    """Join `tracklets` across gaps in which a tool changed its velocity, best matches first."""
    starts = [tracklet["time"][0] for tracklet in tracklets]
    links = []
    for index, tracklet in enumerate(tracklets):
        end = tracklet["time"][-1]
        for later in range(
            bisect_right(starts, end), bisect_right(starts, end + gate.max_interval)
        ):
            if (cost := _compute_join_cost(tracklet, tracklets[later], gate)) is not None:
                links.append((cost, index, later))
    successors = {}
    predecessors = {}
    for _, index, later in sorted(links):
        if index not in successors and later not in predecessors:
            successors[index] = later
            predecessors[later] = index
    chains: dict[int, list[Observations]] = {}
    heads: list[int] = []
    for index, tracklet in enumerate(tracklets):
        heads.append(heads[predecessors[index]] if index in predecessors else index)
        chains.setdefault(heads[index], []).append(tracklet)
    return [np.concatenate(chain) for chain in chains.values()]


def _compute_join_cost(first: Observations, second: Observations, gate: Gate) -> float | None:
    """Return the lower error, in pixels, of predicting each from the other. None if too high."""
    last_box = first[-1]
    next_box = second[0]
    distance = np.linalg.norm(next_box["center"] - last_box["center"])
    errors = [
        float(np.linalg.norm(_predict_center(history, box["time"]) - box["center"]))
        for history, box in (
            (first[-HISTORY_LENGTH:], next_box),
            (second[:HISTORY_LENGTH], last_box),
        )
        if len(history) >= MIN_CONFIRMED_LENGTH
    ]
    if not (errors and gate.admit_links(distance, next_box["time"] - last_box["time"])):
        return None
    return min(errors) if len(errors) == 2 or errors[0] <= gate.tolerance else None


def _predict_center(history: Observations, time: float) -> FloatArray:
    """Extrapolate at constant velocity. Medians (Theil-Sen) keep a false box from affecting it."""
    times = history["time"][:, None]
    centers = history["center"]
    if len(history) == 1:
        return centers[0]
    first, second = np.triu_indices(len(history), 1)
    velocity = np.median((centers[second] - centers[first]) / (times[second] - times[first]), 0)
    return np.median(centers + velocity * (time - times), 0)
