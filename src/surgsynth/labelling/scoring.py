"""F1 by tip position, pooled over classes, with its confidence interval."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scipy.stats import binomtest

from surgsynth.core.types import Boxes, Frame
from surgsynth.metrics.box_matching import MatchCounts
from surgsynth.metrics.tip_error import match_tips

MIN_SCORED_FRAMES = 10


class Score(NamedTuple):
    f1: float
    low: float
    high: float
    """With `low`, the 95% interval."""
    frame_count: int


def count_tip_matches(results: Iterable[tuple[Frame, Boxes]]) -> MatchCounts:
    """Match each frame's labels with its proposals, as `evaluate_detection` does for `tip_f1`."""
    matches = [
        match_tips(frame.boxes or (), boxes, frame.size, frame.ignored_boxes, require_inside=True)
        for frame, boxes in results
    ]
    return MatchCounts(
        true_positives=sum(len(match.errors) for match in matches),
        false_positives=sum(match.false_positives for match in matches),
        false_negatives=sum(match.false_negatives for match in matches),
    )


def compute_score(results: Sequence[tuple[Frame, Boxes]]) -> Score | None:
    """Return None if there are too few frames, or no labelled box.

    F1 is 2J / (1 + J), where J is the proportion of true positives among all three counts. The
    interval is Wilson's for J, which treats the boxes as independent.
    """
    counts = count_tip_matches(results)
    if len(results) < MIN_SCORED_FRAMES or not any(frame.boxes for frame, _ in results):
        return None
    interval = binomtest(counts.true_positives, sum(counts)).proportion_ci(method="wilson")
    low, high = (float(2 * bound / (1 + bound)) for bound in interval)
    return Score(counts.f1, low, high, len(results))
