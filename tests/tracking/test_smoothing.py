import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surgsynth.tracking.smoothing import estimate_jitter, fit_trajectory
from tests.tracking.helpers import TIMES, compute_minimum_jerk


def measure_length(positions):
    return np.linalg.norm(np.diff(positions, axis=0), axis=1).sum()


def make_circle(times, frequency, radius):
    angles = 2 * np.pi * frequency * times
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


@settings(max_examples=20)
@given(st.integers(0, 999), st.floats(0.05, 1.5), st.sampled_from([25, 30, 60, 120]))
def test_path_length_is_accurate_at_any_speed_and_irregular_times(seed, frequency, frame_rate):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.uniform(0.3, 1.7, 6 * frame_rate)) / frame_rate
    expected = make_circle(times, frequency, 100)
    noisy = expected + rng.normal(size=expected.shape)
    trajectory = fit_trajectory(times, noisy, jitter=1, max_cutoff=6)
    assert measure_length(trajectory(times)) == pytest.approx(measure_length(expected), rel=0.03)


def test_jitter_at_rest_adds_almost_no_path():
    noise = np.random.default_rng(0).normal(size=(len(TIMES), 2))
    assert measure_length(fit_trajectory(TIMES, noise, 1, 6)(TIMES)) < 0.02 * measure_length(noise)


def test_fast_movement_between_rests_keeps_its_peak_speed():
    positions = compute_minimum_jerk(TIMES, 2, 0.4)[:, None] * [200, 0]
    positions += np.random.default_rng(0).normal(size=positions.shape)
    trajectory = fit_trajectory(TIMES, positions, 1, 6)
    assert trajectory(2.2, 1)[0] == pytest.approx(1.875 * 200 / 0.4, rel=0.05)


def test_outliers_do_not_move_the_trajectory():
    expected = make_circle(TIMES, 0.2, 100)
    positions = expected.copy()
    positions[10::17] += 25
    assert np.abs(fit_trajectory(TIMES, positions, 1, 6)(TIMES) - expected).max() < 2


def test_stop_within_a_gap_does_not_overshoot():
    times = TIMES[(TIMES < 0.97) | (TIMES > 1.4)]
    positions = np.minimum(times, 1)[:, None] * [600, 0]
    assert fit_trajectory(times, positions, 1, 6)(TIMES)[:, 0].max() < 603


def test_jitter_is_estimated_despite_motion_and_irregular_times():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.uniform(0.01, 0.06, 2000))
    positions = make_circle(times, 0.5, 200) + rng.normal(0, 1.5, (2000, 2))
    assert estimate_jitter(times, positions) == pytest.approx(1.5, rel=0.1)
