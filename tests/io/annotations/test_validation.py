import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from surgsynth import open_dataset
from surgsynth.core.types import Box
from surgsynth.errors import DataError
from surgsynth.io.annotations.yolo import format_yolo
from surgsynth.io.images import read_image
from tests.helpers import write_tree
from tests.io.test_images import save_with_orientation


def open_yolo(directory, text):
    return open_dataset(
        write_tree(directory, {"a.png": None, "a.txt": text, "classes.txt": "left\nright\n"})
    )


@pytest.mark.parametrize(
    "text",
    [
        "1 0.5 0.5 0.5 0.25",
        "\ufeff1\t0.5\t0.5\t0.5\t0.25\r\n\r\n",
        "\n  1  .5 5e-1 0.5 0.25  \r",
        "1,0.5,0.5,0.5,0.25\n,,,,",
        "1, 0.5, 0.5, 0.5, 0.25",
        "1;0,5;0,5;0,5;0,25",
        "1 0,5 0,5 0,5 0,25",
        "# class x y w h\n1.0 0.5 0.5 0.5 0.25 0.93",
        "1 0.25 0.375 0.75 0.375 0.5 0.625",
    ],
)
def test_yolo_separator_and_number_variants_are_parsed(tmp_path, text):
    assert open_yolo(tmp_path, text).frames[0].boxes == (("right", 0.25, 0.375, 0.75, 0.625),)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0.5 0.5 0.1", "found 4 values"),
        ("0 0.5 half 0.1 0.1", "found 'half'"),
        ("0 0.5 nan 0.1 0.1", "found 'nan'"),
        ("2 0.5 0.5 0.1 0.1", "class 2 is not one of the 2"),
        ("0 20 10 4 4", "far outside"),
        ("0 0.5 0.5 -0.1 0.1", "negative"),
    ],
)
def test_invalid_line_is_rejected_with_its_location(tmp_path, line, message):
    with pytest.raises(DataError, match=rf"a\.txt, line 3: .*{message}"):
        open_yolo(tmp_path, f"0 0.5 0.5 0.1 0.1\n\n{line}\n")


def test_minor_label_errors_are_corrected_and_counted(tmp_path):
    dataset = open_yolo(tmp_path, "0 0.902 0.5 0.2 0.2\n0 0.5 0.5 0 0.1")
    assert [box.x2 for box in dataset.frames[0].boxes] == [1]
    assert "1 boxes exceeded the image" in dataset.describe()
    assert "1 boxes had zero area" in dataset.describe()


POSITIONS = st.floats(0, 0.5)
SIZES = st.floats(0.01, 0.5)


@given(st.lists(st.tuples(st.sampled_from(["left", "right"]), POSITIONS, POSITIONS, SIZES, SIZES)))
def test_yolo_labels_round_trip(tmp_path_factory, rows):
    boxes = [Box(name, x, y, x + width, y + height) for name, x, y, width, height in rows]
    text = format_yolo(boxes, ["left", "right"])
    actual = open_yolo(tmp_path_factory.mktemp("labels"), text).frames[0].boxes
    assert [tuple(box) for box in actual] == [pytest.approx(tuple(box), abs=2e-6) for box in boxes]


@given(st.text("0123456789 .,;-e\n\t#x", max_size=40))
def test_arbitrary_text_yields_valid_boxes_or_a_located_error(tmp_path_factory, text):
    try:
        boxes = open_yolo(tmp_path_factory.mktemp("fuzz"), text).frames[0].boxes
    except DataError as error:
        assert "a.txt, line" in str(error)
    else:
        assert all(0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1 for _, x1, y1, x2, y2 in boxes)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_box_in_stored_orientation_is_rotated_with_the_image(tmp_path, orientation):
    image = Image.new("RGB", (40, 20))
    image.paste("white", (4, 2, 12, 8))
    save_with_orientation(image, tmp_path / "a.png", orientation)
    (tmp_path / "a.xml").write_text(
        "<annotation><size><width>40</width><height>20</height></size><object><name>t</name>"
        "<bndbox><xmin>4</xmin><ymin>2</ymin><xmax>12</xmax><ymax>8</ymax></bndbox>"
        "</object></annotation>"
    )
    (frame,) = open_dataset(tmp_path).frames
    box_xyxy = np.array(frame.boxes[0][1:]) * [*frame.size, *frame.size]
    assert box_xyxy == pytest.approx(Image.fromarray(read_image(frame.path)).getbbox())
