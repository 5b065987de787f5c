from itertools import compress

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import ttest_1samp

from surgsynth.core.types import Box, Detection
from surgsynth.metrics.arm_difference import ArmDifference
from surgsynth.metrics.average_precision import (
    AveragePrecision,
    RankedMatches,
    compute_average_precision,
)
from surgsynth.metrics.precision_difference import compare_precisions
from tests.metrics.test_detection import make_box


def create_random_frames():
    """Return targets, detections with tied confidences, and ignored regions for 30 frames."""
    rng = np.random.default_rng(0)

    def sample_boxes(max_count):
        positions = rng.uniform(0, 0.5, rng.integers(max_count + 1))
        return [make_box(x, str(rng.choice(["tip", "hook"]))) for x in positions]

    targets = [sample_boxes(4) for _ in range(30)]
    detections = [
        [Detection(box, rng.integers(1, 10) / 10) for box in sample_boxes(12)] for _ in targets
    ]
    return targets, detections, [[Box("tip", 0.4, 0, 1, 1)] * (index % 2) for index in range(30)]


@pytest.mark.parametrize("fraction", [1, 0.6, 0.3])
def test_reweighted_precision_equals_pycocotools_on_the_selected_frames(fraction):
    frames = create_random_frames()
    mask = np.random.default_rng(1).random(30) < fraction
    expected = compute_average_precision(*(list(compress(column, mask)) for column in frames))
    precision = compute_average_precision(*frames)
    scores = precision.reweight_frames(mask.astype(float))
    assert scores == {name: pytest.approx(ap, abs=1e-12) for name, ap in expected.classes.items()}
    assert expected.mean.ap50 > 0
    assert precision.compute_subset_map50(np.flatnonzero(mask)) == pytest.approx(expected.mean.ap50)


def test_subset_without_detections_scores_zero_and_without_targets_is_undefined():
    precision = compute_average_precision([[make_box(0.1)], []], [[], []])
    assert precision.compute_subset_map50([0]) == 0
    assert precision.compute_subset_map50([1]) is None


def test_cluster_variance_of_a_mean_gives_the_paired_t_test():
    differences = np.array([0.1, 0.3, -0.05, 0.2, 0.15])
    replicates = [np.delete(differences, index).mean() for index in range(5)]
    seeds = ArmDifference.from_scores([0.5, 0.5], [0.64 - 1e-7, 0.64 + 1e-7])
    result = seeds.add_cluster_variance(replicates, 5)
    expected = ttest_1samp(differences, 0)
    assert (result.low, result.high) == pytest.approx(expected.confidence_interval())
    assert result.p == pytest.approx(expected.pvalue)
    assert (result.seed_low, result.seed_high, result.seed_p) == (seeds.low, seeds.high, seeds.p)


def test_interval_is_never_narrower_than_the_seed_interval():
    seeds = ArmDifference.from_scores([0.5, 0.5], [0.6, 0.7])
    result = seeds.add_cluster_variance([0.14, 0.16] * 5, 10)
    assert (result.low, result.high) == pytest.approx((seeds.low, seeds.high))


def test_class_with_labels_in_one_cluster_has_only_a_seed_interval():
    targets = [[make_box(0.1), make_box(0.5, "hook")], [make_box(0.1)], [make_box(0.1)]]
    detections = [[Detection(box, 0.9) for box in boxes] for boxes in targets]
    runs = [compute_average_precision(targets, detections[:count]) for count in (0, 1, 2, 3)]
    result = compare_precisions(runs[:2], runs[2:], [[0], [1], [2]])
    assert result.classes["hook"].p is None
    assert result.classes["hook"].seed_p is not None
    assert result.map50.low <= result.map50.seed_low


def simulate_run(rng, video_logits, frames_per_video):
    """One target and one false positive per frame. A video's logit sets its recall."""
    recalls = np.repeat(expit(video_logits + rng.normal(0, 0.1)), frames_per_video)
    frame_count = len(recalls)
    found = np.flatnonzero(rng.random(frame_count) < recalls)
    confidences = np.r_[rng.normal(2, 1, len(found)), rng.normal(0, 1, frame_count)]
    order = np.argsort(-confidences)
    is_true_positive = np.ones((1, len(found)), bool)
    matches = RankedMatches(
        np.ones(frame_count, int),
        np.r_[found, np.arange(frame_count)][order],
        np.flatnonzero(order < len(found)),
        is_true_positive,
        ~is_true_positive,
    )
    scores = matches.compute_scores(np.ones(frame_count))
    return AveragePrecision({"tip": scores}, {}, {"tip": matches}, frame_count)


def test_interval_covers_the_population_difference_and_the_seed_interval_does_not():
    rng = np.random.default_rng(0)

    def simulate_arms(video_count, frames_per_video, seed_count):
        real_logits = rng.normal(0, 1, video_count)
        augmented_logits = real_logits + rng.normal(0.4, 1, video_count)
        return [
            [simulate_run(rng, logits, frames_per_video) for _ in range(seed_count)]
            for logits in (real_logits, augmented_logits)
        ]

    real, augmented = ([run.mean.ap50 for run in arm] for arm in simulate_arms(10_000, 1, 100))
    expected = np.mean(augmented) - np.mean(real)
    clusters = np.arange(6 * 60).reshape(6, 60)
    results = [compare_precisions(*simulate_arms(6, 60, 3), clusters).map50 for _ in range(200)]
    coverage = np.mean([result.low < expected < result.high for result in results])
    seed_coverage = np.mean([result.seed_low < expected < result.seed_high for result in results])
    assert 0.91 <= coverage <= 0.99
    assert seed_coverage < 0.8
