import csv
import io
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from surgsynth import DataError, ParameterError, ResourceError, detect, load_model
from tests.video_helpers import render_scene


@pytest.fixture(scope="module")
def detector(detector_run):
    return load_model(detector_run, "cpu", "float32")


@pytest.fixture(scope="module")
def image():
    return next(scene.left for scene in map(render_scene, range(20)) if len(scene.boxes) == 2)


@pytest.mark.parametrize("options", [{}, {"confidence": 0.02, "iou": 0.3, "max_per_class": 3}])
def test_predict_equals_the_detect_table(tmp_path, detector_run, boxed_data, options):
    paths = sorted((boxed_data / "images/val").iterdir())
    table = detect(detector_run, boxed_data / "images/val", tmp_path, **options).table
    rows = list(csv.reader(table.read_text().splitlines()))[1:]
    results = load_model(detector_run).predict(paths, **options)
    assert rows
    for path, detections in zip(paths, results, strict=True):
        expected = [row for row in rows if row[0] == path.name]
        values = np.array([row[3:] for row in expected], float).reshape(-1, 5)
        assert detections.class_names == [row[2] for row in expected]
        assert detections.scores == pytest.approx(values[:, 0], abs=1e-4)
        assert detections.boxes_xyxy == pytest.approx(values[:, 1:], abs=0.01)


def test_arrays_pil_images_paths_and_lists_give_equal_results(tmp_path, detector, image):
    Image.fromarray(image).save(tmp_path / "a.png")
    expected = detector.predict(image)
    assert detector.class_names == ["left_tip", "right_tip"]
    assert sorted(expected.class_names) == detector.class_names
    assert (expected.boxes_xyxy.dtype, expected.boxes_xyxy.shape) == (np.float32, (2, 4))
    assert [detector.class_names[index] for index in expected.class_ids] == expected.class_names
    negative_strides = np.ascontiguousarray(image[..., ::-1])[..., ::-1]
    inputs = [Image.fromarray(image), tmp_path / "a.png", str(tmp_path / "a.png"), negative_strides]
    for detections in [*map(detector.predict, inputs), *detector.predict(inputs)]:
        assert detections.boxes_xyxy == pytest.approx(expected.boxes_xyxy, abs=0.01)
    assert detector.predict([]) == []


def test_empty_result_keeps_its_shapes(detector, image):
    detections = detector.predict(image, confidence=1)
    assert (len(detections), detections.boxes_xyxy.shape) == (0, (0, 4))
    assert np.array_equal(detections.plot(), image)


def test_stream_is_lazy_and_leaves_torch_modes_unchanged(detector_run, image):
    images = iter(100 * [image])
    stream = load_model(detector_run, "cpu", "bfloat16").predict_stream(images)
    assert len(next(stream)) == 2
    assert len(list(images)) > 90
    assert torch.is_grad_enabled()
    assert not torch.is_autocast_enabled("cpu")


def test_bfloat16_moves_boxes_by_under_half_an_input_pixel(detector, image):
    expected = detector.predict(image, 0.3)
    actual = load_model(detector.path, "cpu", "bfloat16").predict(image, 0.3)
    assert len(expected) == 2
    assert actual.boxes_xyxy[actual.class_ids.argsort()] == pytest.approx(
        expected.boxes_xyxy[expected.class_ids.argsort()],
        abs=0.5 * len(image) / detector.spec.size.height,
    )


def test_plot_draws_on_a_copy_and_is_the_notebook_display(detector, image):
    original = image.copy()
    detections = detector.predict(image)
    overlay = detections.plot()
    assert np.array_equal(image, original)
    assert not np.array_equal(overlay, image)
    assert np.array_equal(Image.open(io.BytesIO(detections._repr_png_())), overlay)


def test_to_supervision_converts_or_names_the_missing_package(detector, image, monkeypatch):
    detections = detector.predict(image)
    converted = detections.to_supervision()
    assert np.array_equal(converted.xyxy, detections.boxes_xyxy)
    assert np.array_equal(converted.confidence, detections.scores)
    assert converted["class_name"].tolist() == detections.class_names
    assert len(detector.predict(image, confidence=1).to_supervision()) == 0
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(ResourceError, match="pip install supervision"):
        detections.to_supervision()


def test_errors_name_the_parameter_and_its_value(tmp_path, detector, image):
    with pytest.raises(ParameterError, match=r"`image\[1\]` must be.*float64"):
        detector.predict([image, image / 255])
    with pytest.raises(ParameterError, match=r"shape is \(3, 120, 160\)"):
        detector.predict(image.transpose(2, 0, 1))
    with pytest.raises(DataError, match=r"missing\.png"):
        detector.predict(tmp_path / "missing.png")
    with pytest.raises(ParameterError, match="`confidence` must be from 0 to 1, not nan"):
        detector.predict_stream([], confidence=float("nan"))
    with pytest.raises(ParameterError, match=r"`max_per_class` must be.*not 1\.5"):
        detector.predict(image, max_per_class=1.5)
