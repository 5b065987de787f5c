"""Consistency metrics, against the scene's exact disparity and injected defects."""

import cv2
import numpy as np
import pytest

from surgsynth.core.color import ColorStatistics, convert_to_lab
from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import Scene
from surgsynth.metrics.optical_flow import Correspondence
from surgsynth.translation.evaluate.metrics import ConsistencyEvaluator

SCENE = Scene(3, Size(256, 192))
CURRENT = SCENE.render_frame(2)
NEXT = SCENE.render_frame(2.04)


@pytest.fixture(scope="module")
def evaluate():
    evaluator = ConsistencyEvaluator([CURRENT.left, CURRENT.right], NEXT.left)

    def compute_metrics(left=CURRENT.left, right=CURRENT.right, next_left=NEXT.left):
        return evaluator.compute_metrics([left, right], next_left)

    return compute_metrics


def add_clipped(image, offset):
    return (image + np.asarray(offset, float)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(("dx", "dy"), [(0, 0), (16, 0), (-50, 0), (30, 4)])
def test_flow_recovers_signed_and_unrectified_disparity(dx, dy):
    right = cv2.warpAffine(CURRENT.right, np.float32([[1, 0, dx], [0, 1, dy]]), (256, 192))
    correspondence = Correspondence.estimate(CURRENT.left, right)
    expected_flow = np.dstack([dx - CURRENT.disparity, np.full_like(CURRENT.disparity, dy)])
    assert correspondence.valid_mask.mean() > 0.6
    assert (
        correspondence.compute_masked_mean(
            np.linalg.norm(correspondence.flow - expected_flow, axis=2)
        )
        < 0.4
    )


def test_unmodified_stereo_has_near_zero_errors(evaluate):
    metrics = evaluate()
    assert metrics["structure"] == pytest.approx(1, abs=1e-4)
    assert metrics["disparity_change"] == 0
    assert max(metrics["warp_error"], metrics["flicker"]) < 2
    assert metrics["colour_gap"] < 0.3


def test_tinted_view_raises_color_gap_but_not_disparity_change(evaluate):
    tinted = add_clipped(CURRENT.right, [0, 15, 0])
    metrics = evaluate(right=tinted)
    lab_offsets = convert_to_lab(tinted) - convert_to_lab(CURRENT.right)
    assert metrics["colour_gap"] == pytest.approx(
        np.linalg.norm(lab_offsets, axis=2).mean(), rel=0.05
    )
    assert metrics["disparity_change"] < 0.25
    assert metrics["flicker"] == evaluate()["flicker"]


def test_screen_space_noise_raises_warp_error_but_not_color_gap(evaluate):
    noise = np.random.default_rng(0).normal(0, 10, (192, 256, 1))
    metrics = evaluate(add_clipped(CURRENT.left, noise), add_clipped(CURRENT.right, noise))
    assert metrics["warp_error"] > 5 * evaluate()["warp_error"]
    assert metrics["colour_gap"] < 0.5
    assert metrics["structure"] > 0.9


def test_disparity_change_equals_shift_of_one_view(evaluate):
    assert evaluate(right=np.roll(CURRENT.right, 3, 1))["disparity_change"] == pytest.approx(
        3, abs=0.3
    )


def test_flicker_equals_brightness_change(evaluate):
    assert evaluate(next_left=add_clipped(NEXT.left, -10))["flicker"] == pytest.approx(10, abs=0.7)


def test_structure_ignores_lighting_and_detects_shift_or_inversion(evaluate):
    assert (
        evaluate(add_clipped(CURRENT.left // 2, np.linspace(0, 60, 256)[:, None]))["structure"]
        > 0.98
    )
    assert evaluate(np.roll(CURRENT.left, (6, 6), (0, 1)))["structure"] < 0.3
    assert evaluate(255 - CURRENT.left)["structure"] < -0.99
    assert evaluate(np.full_like(CURRENT.left, 90))["structure"] == pytest.approx(0, abs=0.02)


def test_black_frames_have_no_consistency_metrics():
    black = np.zeros_like(CURRENT.left)
    evaluator = ConsistencyEvaluator([black, black], black)
    assert evaluator.compute_metrics([black, black], black).keys() == {"structure"}


def test_color_transfer_matches_target_mean_and_keeps_black_border():
    phantom = np.pad(SCENE.render_frame(2, "phantom").left, ((0, 0), (40, 40), (0, 0)))
    target = ColorStatistics.from_images([CURRENT.left])
    transferred = ColorStatistics.from_images([phantom]).transfer_colors(phantom, target)
    assert np.abs(ColorStatistics.from_images([transferred]).mean - target.mean).max() < 2
    assert not transferred[:, :40].any()
