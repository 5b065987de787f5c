"""The order in which frames are offered: varied at first, then uncertain."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from surgsynth.core.types import Detection, Frame

BASE_UNCERTAINTY = 0.1
"""Lets an unfamiliar frame rank high even if the detector sees nothing in it."""

Embedding = NDArray[np.float32]


def spread_indices(indices: Iterable[int]) -> list[int]:
    """Reorder `indices` so that every prefix is about evenly spaced: a golden-ratio sequence."""
    items = list(indices)
    positions = np.argsort((0.5 + np.arange(len(items)) * (5**0.5 - 1) / 2) % 1).argsort()
    return [items[position] for position in positions]


def interleave_indices(*groups: Iterable[int]) -> list[int]:
    return [index for row in zip_longest(*groups) for index in row if index is not None]


def choose_frame(
    candidates: Mapping[int, Embedding],
    visited: Sequence[Embedding],
    predictions: Mapping[int, Sequence[Detection]],
    training_frames: Iterable[Frame],
) -> int:
    """Return the candidate with the highest product of novelty and uncertainty.

    Novelty is the distance to the nearest `visited` frame. Without `predictions`, this is greedy
    k-center selection. An uncertain box of a class with few labels counts more.
    """
    similarities = np.stack(list(candidates.values())) @ np.stack(visited).T
    novelties = np.sqrt(np.maximum(1 - similarities.max(1), 0))
    box_counts = Counter(box.name for frame in training_frames for box in frame.boxes or ())
    max_count = max(box_counts.values(), default=0)

    def compute_uncertainty(detections: Sequence[Detection]) -> float:
        return BASE_UNCERTAINTY + sum(
            4 * score * (1 - score) * ((1 + max_count) / (1 + box_counts[box.name])) ** 0.5
            for box, score in detections
        )

    uncertainties = [compute_uncertainty(predictions.get(index, ())) for index in candidates]
    return list(candidates)[np.argmax(novelties * uncertainties)]
