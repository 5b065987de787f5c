import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgsynth import DataError, ParameterError
from surgsynth.core.geometry import Window
from surgsynth.core.size import Size
from surgsynth.core.stereo import ANAGLYPH, LAYOUTS, MONO, View, parse_stereo_layout
from surgsynth.core.types import Box

RED = np.full((20, 32, 3), (200, 0, 0), np.uint8)
BLUE = np.full((20, 32, 3), (0, 0, 200), np.uint8)


@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout != MONO], ids=str)
def test_join_and_split_round_trip(layout):
    box = Box("tip", 0.25, 0.25, 0.5, 0.75)
    left, right = layout.split_views(layout.join_views([View(RED, (box,)), View(BLUE, (box,))]))
    assert np.array_equal(left.image, RED)
    assert np.array_equal(right.image, BLUE)
    assert left.boxes == right.boxes == (box,)


def test_anaglyph_uses_left_luminance_as_red():
    assert ANAGLYPH.join_views([View(RED), View(BLUE)]).image[0, 0].tolist() == [60, 0, 200]


def test_invalid_layout_is_rejected():
    assert parse_stereo_layout("Side_By_Side").packing == "horizontal"
    with pytest.raises(ParameterError, match=r"`stereo` must be .* not 'anaglyph'"):
        parse_stereo_layout("anaglyph")
    with pytest.raises(DataError, match="width is odd"):
        parse_stereo_layout("side-by-side").split_views(View(RED[:, 1:]))


@given(*4 * [st.integers(0, 15)], *4 * [st.integers(1, 25)])
def test_cropped_box_matches_the_cropped_mask(
    x, y, left, top, width, height, box_width, box_height
):
    mask = np.zeros((40, 40), bool)
    Window(left, top, box_width, box_height).crop_image(mask)[:] = True
    window = Window(x, y, width, height)
    box = Box("tip", left / 40, top / 40, (left + box_width) / 40, (top + box_height) / 40)
    rows, columns = np.nonzero(window.crop_image(mask))
    if boxes := window.crop_boxes([box], Size(40, 40)):
        extent = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        assert boxes[0].to_pixels(window.size) == pytest.approx(extent)
    else:
        assert len(rows) <= box_width * box_height / 4
