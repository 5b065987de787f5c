"""Regularities of a dataset's classes, which augmentation and inference must preserve."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from surgsynth.core.types import Box, Boxes

MIN_ORDERED_FRAMES = 4
MIN_CO_OCCURRENCE = 0.5
"""The fraction of each class's frames that must show the other class, for a pair to be ordered."""
MIN_ORDER_CONSISTENCY = 0.9
_SIDE_PATTERN = re.compile(
    r"left|(?<![a-z])right|(?-i:Right)|(?<![a-z])[lr](?![a-z])", re.IGNORECASE
)


class ClassOrder(NamedTuple):
    """Two classes that usually appear together, with `first` before `second` along `axis`."""

    first: str
    second: str
    axis: int
    """0 for x, and 1 for y."""

    def is_violated(self, boxes: Iterable[Box]) -> bool:
        centers = _get_centers(boxes)
        if self.first not in centers or self.second not in centers:
            return False
        return centers[self.first][self.axis] > centers[self.second][self.axis]


def find_single_instance_classes(layouts: Iterable[Iterable[Box]]) -> list[str]:
    """Return the classes that have at most one box in every frame."""
    max_counts = Counter[str]()
    for boxes in layouts:
        max_counts |= Counter(box.name for box in boxes)
    return sorted(name for name, count in max_counts.items() if count == 1)


def find_class_orders(layouts: Sequence[Boxes]) -> list[ClassOrder]:
    """Find pairs of classes, such as two hands, that their relative position may define."""
    frame_counts = Counter[str]()
    offsets = defaultdict(list)
    for centers in map(_get_centers, layouts):
        frame_counts.update(centers.keys())
        for first, second in permutations(centers, 2):
            offsets[first, second].append(np.subtract(centers[second], centers[first]))
    orders = []
    for pair, pair_offsets in offsets.items():
        min_count = max(
            MIN_ORDERED_FRAMES, *(MIN_CO_OCCURRENCE * frame_counts[name] for name in pair)
        )
        consistency = (np.array(pair_offsets) > 0).mean(0)
        if len(pair_offsets) >= min_count and consistency.max() >= MIN_ORDER_CONSISTENCY:
            orders.append(ClassOrder(*pair, int(consistency.argmax())))
    return orders


def find_handed_classes(layouts: Sequence[Boxes]) -> set[str]:
    """Return the classes that a reflection may change: ordered ones, and those named for a side."""
    names = {box.name for boxes in layouts for box in boxes}
    ordered = {name for order in find_class_orders(layouts) for name in order[:2]}
    return ordered.union(filter(_SIDE_PATTERN.search, names))


def _get_centers(boxes: Iterable[Box]) -> dict[str, tuple[float, float]]:
    return {box.name: ((box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2) for box in boxes}
