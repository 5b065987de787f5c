import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.tracking import score_scene
from surgsynth.tracking.disparity import assign_disparities
from surgsynth.tracking.motion import measure_motion
from tests.tracking.helpers import TIMES, build_tracks, make_boxes


@pytest.mark.parametrize("has_one_class", [False, True])
@pytest.mark.parametrize("seed", [0, 1])
def test_scene_with_misses_false_boxes_and_crossings(seed, has_one_class):
    score = score_scene(seed, jitter=1, has_one_class=has_one_class)
    assert score.crossing_count > 0
    assert score.switch_count == 0
    assert score.path_errors == pytest.approx([0, 0], abs=0.03)


def test_short_gap_is_filled_and_long_gap_starts_a_segment():
    boxes = np.delete(make_boxes(100 + 50 * TIMES, 200), np.r_[20:30, 60:90])
    [track] = build_tracks(boxes)
    points = track.points
    assert points["frame"].tolist() == [*range(60), *range(90, 120)]
    assert points["segment"].tolist() == 60 * [0] + 30 * [1]
    assert points["frame"][np.isnan(points["score"])].tolist() == list(range(20, 30))
    assert points["position"][:, 0] == pytest.approx(100 + 50 * points["time"], abs=0.01)
    assert len(build_tracks(boxes, max_gap=1)[0].segments) == 1
    assert len(build_tracks(boxes, max_gap=0)[0].segments) == 3


def test_false_box_with_a_higher_score_is_ignored():
    false_boxes = make_boxes(500, 400, TIMES[50:56], score=0.99)
    [track] = build_tracks(make_boxes(100, 100, score=0.4), false_boxes)
    assert (track.points["detected_position"] == 100).all()


def test_jump_adds_no_path():
    [track] = build_tracks(make_boxes(np.where(TIMES < 2, 100, 500), 100))
    assert len(track.segments) == 2
    assert measure_motion(track, [], 1, 10).path_length < 0.1


@pytest.mark.parametrize("is_single", [True, False])
def test_two_boxes_on_one_tool_give_one_track(is_single):
    tracks = build_tracks(
        make_boxes(100, 100), make_boxes(110, 105, score=0.5), is_single=is_single
    )
    assert len(tracks) == 1


def test_duplicates_that_exchange_ranks_do_not_make_the_position_jump():
    scores = np.linspace(0.3, 0.9, len(TIMES))
    [track] = build_tracks(make_boxes(100, 100, score=scores), make_boxes(120, 100, score=0.6))
    assert track.points["speed"].max() < 15


def test_identical_tools_keep_their_tracks_through_an_occluded_crossing():
    first = make_boxes(100 + 100 * TIMES, 200)
    second = np.delete(make_boxes(500 - 100 * TIMES, 200), np.r_[55:66])
    tracks = build_tracks(first, second, is_single=False)
    assert [track.name for track in tracks] == ["a #1", "a #2"]
    ends = [track.points["position"][[0, -1], 0].round().tolist() for track in tracks]
    assert ends == [[100, 497], [500, 103]]


def test_box_that_the_border_clips_keeps_the_tool_position():
    x = 200 - 50 * TIMES
    left = np.maximum(x - 20, 0)
    boxes = make_boxes((left + x + 20) / 2, 100)
    boxes["size"][:, 0] = x + 20 - left
    assert build_tracks(boxes)[0].points["position"][:, 0] == pytest.approx(x, abs=0.1)


def test_disparity_pairs_each_tool_with_its_counterpart():
    x = 200 + 30 * TIMES
    left = build_tracks(make_boxes(x, 100), make_boxes(x, 300), is_single=False)
    late_boxes = make_boxes(x - 20, 110)[30:]
    right = build_tracks(make_boxes(x - 50, 310), late_boxes, is_single=False)
    assign_disparities(left, right)
    assert np.isnan(left[0].points["disparity"][:30]).all()
    assert left[0].points["disparity"][30:] == pytest.approx(20, abs=0.01)
    assert left[1].points["disparity"] == pytest.approx(50, abs=0.01)


@given(st.integers(0, 9999), st.integers(1, 25), st.sampled_from([0.5, 30, 240]), st.booleans())
def test_arbitrary_boxes_give_finite_metrics(seed, frame_count, frame_rate, is_single):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice([1e-3, 1, 1, 1, 6], frame_count)) / frame_rate
    box_times = rng.choice(times, 2 * frame_count)
    x, y = rng.normal(200, rng.choice([0, 3, 100]), (2, len(box_times)))
    tracks = build_tracks(make_boxes(x, y, box_times), is_single=is_single, times=times)
    assert len(tracks) <= 1 or not is_single
    for track in tracks:
        assert (np.diff(track.points["frame"]) > 0).all()
        values = vars(measure_motion(track, tracks, 1, 10)).values()
        assert np.isfinite([value for value in values if isinstance(value, float)]).all()
