import numpy as np
import pytest

from surgsynth.core.size import Size
from surgsynth.core.types import Box, Detection
from surgsynth.metrics.average_precision import compute_average_precision
from surgsynth.metrics.box_matching import (
    CONFIDENCE_GRID,
    ConfusionMatrix,
    count_matches,
    match_boxes,
    select_best_confidence,
)
from surgsynth.metrics.tip_error import match_tips
from tests.metrics.test_detection import make_box
from tests.metrics.test_precision_difference import create_random_frames


def test_counts_depend_on_class_iou_and_confidence():
    targets = [make_box(0.1), make_box(0.3), make_box(0.5), make_box(0.7)]
    detections = [
        Detection(make_box(0.11), 0.6),  # a duplicate
        Detection(make_box(0.12), 0.9),
        Detection(make_box(0.35), 0.9),  # an IoU of 1/3
        Detection(make_box(0.5, "hook"), 0.9),
        Detection(make_box(0.7), 0.2),
    ]
    low, high, maximum = count_matches(match_boxes(targets, detections), [0.2, 0.7, 1])
    assert (low, high, maximum) == ((2, 3, 2), (1, 2, 3), (0, 0, 4))
    assert (low.precision, low.recall, low.f1) == pytest.approx((2 / 5, 1 / 2, 4 / 9))
    assert (maximum.precision, maximum.recall, maximum.f1) == (0, 0, 0)


def test_counts_equal_those_of_pycocotools():
    targets, detections, ignored = create_random_frames()
    matches = [match for frame in map(match_boxes, targets, detections, ignored) for match in frame]
    for name, ranked in compute_average_precision(targets, detections, ignored).matches.items():
        [counts] = count_matches([match for match in matches if name in match[:2]], [0.001])
        true_positives = ranked.is_true_positive[0].sum()
        positives = len(ranked.frame_indices) - ranked.is_ignored[0].sum()
        false_negatives = ranked.target_counts.sum() - true_positives
        assert counts == (true_positives, positives - true_positives, false_negatives)


def test_confusion_matrix_matches_across_classes_and_omits_ignored_detections():
    targets = [make_box(0.1), make_box(0.3), make_box(0.5, "hook")]
    boxes = [make_box(0.1), make_box(0.3, "hook"), make_box(0.8), make_box(0.8, "hook")]
    detections = [Detection(box, 0.9) for box in boxes]
    matches = match_boxes(targets, detections, [Box("tip", 0.7, 0, 1, 1)], class_agnostic=True)
    confusion = ConfusionMatrix.from_matches(matches, ["hook", "tip"])
    assert confusion.counts == [[0, 0, 1], [1, 1, 0], [1, 0, 0]]


def test_best_confidence_is_the_median_of_the_best_mean_f1():
    grid = np.array(CONFIDENCE_GRID)
    assert select_best_confidence([0.8 * (grid >= 0.4), 1.0 * (grid <= 0.6)]) == (0.5, 0.9)
    assert select_best_confidence([0 * grid]) == (None, 0)


def test_tip_position_needs_the_center_inside_a_label_of_its_class():
    targets = [make_box(0.1), make_box(0.4), make_box(0.6)]
    detections = [make_box(0.14), make_box(0.13), make_box(0.46), make_box(0.6, "hook")]
    size = Size(100, 100)
    assert match_tips(targets, detections, size, require_inside=True) == (pytest.approx([3]), 2, 3)
    assert len(match_tips(targets, detections, size).errors) == 2
    ignored = [make_box(0.5)]
    assert match_tips(targets, detections, size, ignored, require_inside=True).false_positives == 2
