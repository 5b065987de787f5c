import pytest

from surgsynth.core.size import Size
from surgsynth.core.types import Box, Detection
from surgsynth.metrics.arm_difference import ArmDifference
from surgsynth.metrics.average_precision import compute_average_precision
from surgsynth.metrics.tip_error import match_tips


def make_box(x, name="tip"):
    return Box(name, x, 0.1, x + 0.1, 0.2)


def test_average_precision_with_false_positive_between_true_positives():
    detections = [
        [Detection(make_box(0.1), 0.9), Detection(make_box(0.5), 0.8)],
        [Detection(make_box(0.3), 0.7)],
    ]
    result = compute_average_precision(
        [[make_box(0.1)], [make_box(0.3), make_box(0.6, "hook")]], detections
    )
    assert result.classes["tip"].ap50 == pytest.approx((51 + 50 * 2 / 3) / 101)
    assert result.classes["hook"] == (0, 0)
    assert result.mean.ap50 == result.classes["tip"].ap50 / 2


def test_inexact_box_matches_only_at_low_iou_thresholds():
    detection = Detection(make_box(0.12), 0.5)  # an IoU of 2/3
    result = compute_average_precision([[make_box(0.1)]], [[detection]])
    assert result.mean == pytest.approx((1, 0.4))


def test_no_detections_score_zero():
    assert compute_average_precision([[make_box(0.1)]], [[]]).mean == (0, 0)


def test_tips_are_matched_one_to_one_within_a_class():
    targets = [make_box(0.1), make_box(0.2), make_box(0.8)]
    detections = [make_box(0.21), make_box(0.13), make_box(0.8, "hook")]
    errors, false_negatives, false_positives = match_tips(targets, detections, Size(200, 100))
    assert (errors, false_negatives, false_positives) == (pytest.approx([6, 2]), 1, 1)


def test_arm_difference_matches_welch_test_in_r_on_sleep_dataset():
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    result = ArmDifference.from_scores(first, second)
    expected = 1.58, -0.2054832, 3.3654832, 0.07939
    assert (result.difference, result.low, result.high, result.p) == pytest.approx(
        expected, abs=1e-5
    )


def test_arm_difference_without_variance_has_no_p_value():
    result = ArmDifference.from_scores([0.5, 0.5], [0.7, 0.7])
    assert (result.low, result.high, result.p) == (None, None, None)
    assert result.format_cells()[2:] == ["+0.200", "undefined", "undefined"]
    assert 0 < ArmDifference.from_scores([0.5, 0.5], [0.7, 0.8]).p < 1


def test_ignored_regions_cause_no_false_negatives_or_false_positives():
    crowd = Box("tip", 0.4, 0, 1, 0.5)
    targets = [make_box(0.1)]
    ignored = [crowd, make_box(0.25, "hook")]
    detections = [
        Detection(make_box(0.5), 0.9),
        Detection(make_box(0.7), 0.8),
        Detection(make_box(0.1), 0.7),
    ]
    result = compute_average_precision([targets], [detections], [ignored])
    assert result.classes == {"tip": pytest.approx((1, 1))}
    boxes = [detection.box for detection in detections]
    assert match_tips(targets, boxes, Size(200, 100), ignored) == ([0], 0, 0)

    # A region applies only to detections of its class.
    detections.insert(0, Detection(make_box(0.25), 1))
    assert compute_average_precision([targets], [detections], [ignored]).mean.ap50 == pytest.approx(
        0.5
    )
    assert (
        match_tips(targets, [*boxes, make_box(0.25)], Size(200, 100), ignored).false_positives == 1
    )
