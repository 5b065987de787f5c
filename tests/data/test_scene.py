import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import Scene

SIZE = Size(256, 192)


def find_time_with_tools(seed):
    """Return a scene, and a time at which both tools are visible now and one second later."""
    scene = Scene(seed, SIZE)
    for seconds in range(20):
        if all(len(scene.render_frame(time).boxes) == 2 for time in (seconds, seconds + 1)):
            return scene, seconds
    raise AssertionError(f"Scene {seed} never shows both tools.")


@pytest.mark.parametrize("seed", range(3))
def test_disparity_warps_the_right_view_to_the_left(seed):
    scene, seconds = find_time_with_tools(seed)
    rendered = scene.render_frame(seconds)
    y, x = np.mgrid[: SIZE.height, : SIZE.width]

    def compute_warp_error(disparity):
        warped = map_coordinates(rendered.right[..., 1].astype(float), [y, x - disparity], order=3)
        return np.median(np.abs(warped - rendered.left[..., 1])[:, 24:])

    assert compute_warp_error(rendered.disparity) < 0.5
    assert compute_warp_error(rendered.disparity) < min(
        compute_warp_error(rendered.disparity + offset) for offset in (-0.25, 0.25)
    )


@pytest.mark.parametrize("seed", range(3))
def test_each_tool_ends_at_the_center_of_its_box(seed):
    scene, seconds = find_time_with_tools(seed)
    rendered = scene.render_frame(seconds)
    rows, columns = np.nonzero(rendered.disparity > 0.054 * SIZE.width)
    for name, x1, y1, x2, y2 in rendered.boxes:
        x = (x1 + x2) / 2 * SIZE.width
        y = (y1 + y2) / 2 * SIZE.height
        is_near = np.hypot(columns - x, rows - y) < 10
        overshoot = (columns[is_near] - x) * (1 if name == "left_tip" else -1)
        assert -1 < overshoot.max() < 6


def test_geometry_depends_on_time_but_not_on_appearance():
    scene, seconds = find_time_with_tools(0)
    tissue = scene.render_frame(seconds)
    phantom = scene.render_frame(seconds, "phantom")
    assert tissue.boxes == phantom.boxes != scene.render_frame(seconds + 1).boxes
    assert np.array_equal(tissue.disparity, phantom.disparity)
    assert np.abs(tissue.left.astype(int) - phantom.left).mean() > 20
    assert np.array_equal(tissue.left, Scene(0, SIZE).render_frame(seconds).left)
