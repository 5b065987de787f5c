import numpy as np
import pytest

from surgsynth.tracking.motion import measure_motion
from surgsynth.tracking.smoothness import (
    compute_log_dimensionless_jerk,
    compute_spectral_arc_length,
)
from tests.tracking.helpers import TIMES, build_tracks, compute_minimum_jerk, make_boxes


def measure_tools(*box_arrays, scale=1, idle_speed=15):
    tracks = build_tracks(*box_arrays)
    return [measure_motion(track, tracks, scale, idle_speed) for track in tracks]


def make_reach(start, duration=1):
    return 100 + 200 * compute_minimum_jerk(TIMES, start, duration)


def test_smoothness_equals_the_examples_published_with_sparc():
    speeds = np.exp(-5 * np.arange(-1, 1, 0.01) ** 2)
    assert compute_spectral_arc_length(speeds, 100) == pytest.approx(-1.41403, abs=1e-5)
    assert compute_log_dimensionless_jerk(speeds, 100) == pytest.approx(-5.81636, abs=1e-5)


def test_circle_has_its_analytic_metrics_in_millimeters():
    boxes = make_boxes(300 + 100 * np.cos(3 * TIMES), 200 + 100 * np.sin(3 * TIMES))
    [tool] = measure_tools(boxes, scale=0.1)
    assert tool.time_in_view == pytest.approx(TIMES[-1])
    assert tool.path_length == pytest.approx(30 * TIMES[-1], rel=0.02)
    assert tool.mean_speed == pytest.approx(30, rel=0.02)
    assert tool.mean_acceleration == pytest.approx(90, rel=0.05)
    assert (tool.idle_time, tool.movements, tool.partner) == (0, 1, None)


def test_movements_and_idle_time_are_counted():
    [tool] = measure_tools(make_boxes(make_reach(0.5), make_reach(2.5)))
    assert tool.movements == 2
    assert tool.idle_time == pytest.approx(2.15, abs=0.15)
    assert tool.peak_speed == pytest.approx(1.875 * 200, rel=0.02)


def test_hesitant_movement_is_less_smooth():
    [direct] = measure_tools(make_boxes(make_reach(1, 1.7), 100))
    [hesitant] = measure_tools(make_boxes((make_reach(1) + make_reach(1.7)) / 2, 100))
    assert direct.movements == hesitant.movements == 1
    assert hesitant.log_dimensionless_jerk < direct.log_dimensionless_jerk - 1
    assert hesitant.spectral_arc_length < direct.spectral_arc_length - 0.2


def test_two_hands_have_a_distance_and_a_correlation():
    first = make_boxes(make_reach(0.5), 100)
    together, _ = measure_tools(first, make_boxes(make_reach(0.5), 300, class_id=1), scale=0.5)
    assert together.partner == "b"
    assert together.mean_distance == pytest.approx(100)
    assert together.velocity_correlation == pytest.approx(1)
    alternating, _ = measure_tools(first, make_boxes(make_reach(2.5), 300, class_id=1))
    assert alternating.velocity_correlation < -0.1


def test_tool_at_rest_has_no_smoothness_or_correlation():
    tool, _ = measure_tools(make_boxes(100, 100), make_boxes(make_reach(1), 300, class_id=1))
    assert (tool.movements, tool.idle_time) == (0, tool.time_in_view)
    assert tool.log_dimensionless_jerk is tool.spectral_arc_length is None
    assert tool.velocity_correlation is None
