import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from surgsynth import DataError, OutputError, ResourceError, open_dataset, segment
from surgsynth.segmentation.export import trace_polygons
from surgsynth.segmentation.sam import Sam2
from tests.helpers import invoke_command, read_tree, write_tree

WIDTH, HEIGHT = 320, 240
SHAFTS = [((170, 110), (400, 30)), ((130, 150), (-80, 260))]


def draw_shaft(canvas, ends, color):
    return cv2.line(canvas, *ends, color, 18)


def rasterize(points):
    return cv2.fillPoly(np.zeros((HEIGHT, WIDTH), np.uint8), [np.int32(points)], 1)


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """One frame with boxes around the tips of two shafts, an empty one, and an unlabelled one."""
    directory = tmp_path_factory.mktemp("Doe")
    noise = np.random.default_rng(0).normal(0, 60, (HEIGHT, WIDTH, 3))
    image = (cv2.GaussianBlur(noise, (0, 0), 3) + np.array([170, 70, 70])).astype(np.uint8)
    for name in ("Doe_empty", "Doe_unlabelled"):
        Image.fromarray(image).save(directory / f"{name}.png")
    for ends in SHAFTS:
        draw_shaft(image, ends, (170, 175, 185))
    Image.fromarray(image).save(directory / "Doe_tools.png")
    labels = {"Doe_tools.txt": "0 .58 .43 .17 .17\n1 .36 .66 .17 .19", "Doe_empty.txt": ""}
    return write_tree(
        directory, labels | {"data.yaml": "names: [hook, grasper]\nfully_labelled: false"}
    )


@pytest.fixture(scope="module")
def result(tmp_path_factory, data):
    return segment(data, tmp_path_factory.mktemp("masks"))


def test_both_formats_hold_the_whole_instrument_of_each_box(result):
    assert (result.frames, result.masks, result.good_masks) == (2, 2, 2)
    lines = [
        line.split()
        for path in result.dataset.glob("labels/train/0*")
        for line in path.read_text().splitlines()
    ]
    coco = json.loads((result.dataset / "exports/coco/instances_train.json").read_bytes())
    assert [line[0] for line in lines] == ["0", "1"]
    assert coco["annotations"][0]["bbox"] == pytest.approx([158.4, 82.8, 54.4, 40.8])
    for ends, line, annotation in zip(SHAFTS, lines, coco["annotations"], strict=True):
        expected = draw_shaft(np.zeros((HEIGHT, WIDTH), np.uint8), ends, 1)
        yolo_points = np.array(line[1:], float).reshape(-1, 2) * (WIDTH, HEIGHT)
        coco_points = np.reshape(annotation["segmentation"][0], (-1, 2))
        assert compute_iou(rasterize(yolo_points), expected) > 0.8
        assert compute_iou(rasterize(coco_points), expected) > 0.8
        assert 0.7 <= annotation["quality"] <= 1


def test_output_is_a_model_labelled_dataset_without_input_names(result):
    frames = open_dataset(result.dataset).frames
    assert [len(frame.boxes) for frame in frames] == [0, 2]
    assert frames[1].model_labelled
    for path, content in read_tree(result.dataset).items():
        assert b"Doe_" not in content
        assert "Doe_" not in path.name


def test_repeated_command_uses_cached_masks(tmp_path, data, result, monkeypatch):
    monkeypatch.delattr(Sam2, "encode_image")
    repeated = json.loads(invoke_command("segment", data, "--out", tmp_path, "--json").stdout)
    assert repeated["classes"] == result.classes


def test_box_without_an_instrument_gets_a_poor_mask(tmp_path, data):
    shutil.copy(
        data / "Doe_empty.png", write_tree(tmp_path / "data", {"a.txt": "0 .5 .5 .2 .2"}) / "a.png"
    )
    result = segment(tmp_path / "data", tmp_path / "out")
    assert (result.masks, result.good_masks) == (1, 0)


def test_errors_write_nothing_and_name_the_missing_weights(tmp_path, data, monkeypatch):
    with pytest.raises(DataError, match="has no boxes"):
        segment(write_tree(tmp_path / "unlabelled", {"a.png": None}), tmp_path / "out")
    with pytest.raises(OutputError, match="is not empty"):
        segment(data, tmp_path / "unlabelled")
    monkeypatch.setenv("SURGSYNTH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SURGSYNTH_BACKBONES", str(tmp_path))
    with pytest.raises(ResourceError, match=r"Download https://.*sam2.1-hiera-tiny"):
        segment(data, tmp_path / "out")
    assert not list(tmp_path.glob("out/[!.]*"))


def test_single_pixel_and_thin_line_give_valid_polygons():
    mask = np.zeros((9, 9), np.uint8)
    mask[1, 1:8] = mask[5, 5] = 1
    line, pixel = trace_polygons(mask)
    assert min(len(line), len(pixel)) >= 3
    assert np.ptp(line[:, 0]) > 6
