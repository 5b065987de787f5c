import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from surgsynth import (
    DataError,
    ParameterError,
    detect,
    evaluate_detection,
    open_dataset,
    train_detection,
)
from surgsynth.core.size import Size
from surgsynth.data.digests import compute_file_digest
from surgsynth.detection.onnx import build_detector_graph
from surgsynth.io.video.reader import VideoReader
from surgsynth.runtime.device import Runtime
from tests.helpers import invoke_command, write_tree, write_untrained_model
from tests.video_helpers import encode_video, render_scene

SIZE = Size(384, 288)


def read_rows(directory):
    with (directory / "detections.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def compute_max_tip_error(rows, labels):
    """Return the largest distance from a label's center to its class's first row's center."""
    errors = []
    for label in labels:
        row = next(row for row in rows if row["class"] == label.name)
        box = [float(row[key]) for key in ("x1", "y1", "x2", "y2")]
        offsets = np.subtract(box, label.to_pixels(SIZE)).reshape(2, 2)
        errors.append(np.linalg.norm(offsets.mean(0)))
    return max(errors)


@pytest.fixture(scope="module")
def scenes():
    candidates = (render_scene(index, size=SIZE) for index in range(0, 40, 4))
    return [scene for scene in candidates if len(scene.boxes) == 2][:4]


def test_boxes_are_in_input_pixels_at_any_aspect_ratio(tmp_path, detector_run, scenes):
    Image.fromarray(np.pad(scenes[0].left, ((0, 60), (0, 0), (0, 0)))).save(tmp_path / "=a.JPG")
    write_tree(tmp_path, {"bad.png": "x"})
    process = invoke_command(
        "detect", detector_run, tmp_path, "--out", tmp_path / "out", "--overlay", "--json"
    )
    assert len(json.loads(process.stdout)["unreadable"]) == 1
    rows = read_rows(tmp_path / "out")
    assert list(rows[0]) == ["file", "time", "class", "confidence", "x1", "y1", "x2", "y2"]
    assert (rows[0]["file"], rows[0]["time"]) == ("'=a.JPG", "")
    assert compute_max_tip_error(rows, scenes[0].boxes) < 16
    with Image.open(tmp_path / "out/overlays/=a.png") as overlay:
        assert overlay.size == (384, 348)


def test_video_output_keeps_timestamps_and_opens_as_a_dataset(tmp_path, detector_run, scenes):
    times = [0, 0.1, 0.5, 0.54]
    video = encode_video(tmp_path / "a.mkv", [scene.left for scene in scenes], times=times)
    out = detect(detector_run, video, tmp_path / "out", overlay=True, labels=["yolo"]).out
    rows = read_rows(out)
    for time, scene in zip(times, scenes, strict=True):
        frame_rows = [row for row in rows if float(row["time"]) == time]
        assert compute_max_tip_error(frame_rows, scene.boxes) < 16
    assert [frame.time for frame in VideoReader(out / "overlays/a.mp4").iter_frames()] == times
    frames = open_dataset(out).frames
    assert (len(frames), sum(len(frame.boxes) for frame in frames)) == (4, len(rows))


@pytest.mark.parametrize(
    ("label_format", "directory"), [("yolo", "labels"), ("voc", "voc"), ("coco", "coco")]
)
def test_labels_load_but_are_not_ground_truth(
    tmp_path, detector_run, boxed_data, label_format, directory
):
    shutil.copytree(boxed_data / "images", tmp_path / "data/images")
    result = detect(detector_run, tmp_path / "data", tmp_path / "out", labels=[label_format])
    shutil.copytree(result.out / directory, tmp_path / "data/labels")
    assert result.frames == 96
    frames = open_dataset(tmp_path / "data").frames
    assert sum(len(frame.boxes) for frame in frames) == len(read_rows(result.out))
    for split in (None, "train"):
        with pytest.raises(DataError, match="frames are model-labelled"):
            evaluate_detection(detector_run, tmp_path / "data", split=split)


def test_higher_confidence_only_removes_rows(tmp_path, detector_run, boxed_data):
    images = boxed_data / "images/val"
    low_rows = read_rows(detect(detector_run, images, tmp_path / "low", confidence=0.01).out)
    high_rows = read_rows(detect(detector_run, images, tmp_path / "high", confidence=0.4).out)
    assert 0 < len(high_rows) < len(low_rows)
    assert high_rows == [row for row in low_rows if float(row["confidence"]) >= 0.4]


def test_single_instance_classes_are_limited_to_one_box(tmp_path, scene_data):
    data = shutil.copytree(scene_data, tmp_path / "data")
    (data / "labels/train/0003.txt").write_text("1 .2 .2 .1 .1\n1 .7 .7 .1 .1\n")
    synthetic_labels = {"a.txt": "0 .2 .2 .1 .1\n0 .7 .7 .1 .1", "classes.txt": "left_tip"}
    synthetic = write_tree(tmp_path / "synthetic", {"a.png": None} | synthetic_labels)
    training = train_detection(data, tmp_path / "run", synthetic=synthetic, steps=1)
    model = shutil.copy(training.model, tmp_path)

    def run_detect(name, *options):
        arguments = [model, data / "images/val/0056.png", "--out", tmp_path / name, *options]
        return json.loads(invoke_command("detect", *arguments, "--confidence=0", "--json").stdout)

    default = run_detect("default")
    unlimited_counts = run_detect("unlimited", "--max-per-class=0")["detections"]
    assert unlimited_counts["left_tip"] > 2
    assert default["detections"] == unlimited_counts | {"left_tip": 1}
    assert run_detect("two", "--max-per-class=2")["detections"] == {"left_tip": 2, "right_tip": 2}
    disjoint_counts = run_detect("disjoint", "--max-per-class=0", "--iou=0")["detections"]
    assert sum(disjoint_counts.values()) < sum(unlimited_counts.values())
    description = build_detector_graph(model, Runtime.create("cpu")).description
    assert "most confident box of each class in ['left_tip']" in description["postprocessing"]
    assert default["undertrained"]
    assert "undertrained" in default["notes"][0]


@pytest.mark.parametrize("options", [{"labels": ["coco"]}, {"labels": ["yolo"], "overlay": True}])
def test_output_inside_the_input_does_not_change_the_dataset(tmp_path, scene_data, options):
    data = shutil.copytree(scene_data, tmp_path / "data")
    model = write_untrained_model(tmp_path / "model", "detection", "fast", classes={"left_tip": 1})
    expected = open_dataset(data).frames
    for output_directory in (data / "detections", data / "images/train/detections"):
        assert detect(model, data, output_directory, confidence=0, **options).frames == 76
        assert open_dataset(data).frames == expected


def test_invalid_arguments_raise_and_write_nothing(tmp_path, detector_run):
    write_tree(tmp_path, {"a.png": None, "bad.mp4": "x"})
    generator = write_untrained_model(tmp_path / "generator", "synthesis", "fast")
    for run, options, message in [
        (generator, {}, "synthesis model, not a detection model"),
        (detector_run, {"confidence": 50}, "`confidence` must be from 0 to 1"),
        (detector_run, {"iou": 50}, "`iou` must be from 0 to 1"),
        (detector_run, {"max_per_class": -1}, "`max_per_class` must be 0"),
    ]:
        with pytest.raises(ParameterError, match=message):
            detect(run, tmp_path / "a.png", tmp_path / "out", **options)
    with pytest.raises(DataError, match=r"No frame could be read.*bad\.mp4"):
        detect(detector_run, tmp_path / "bad.mp4", tmp_path / "out", overlay=True)
    assert not list(tmp_path.glob("out/[!.]*"))


def test_evaluation_reports_metrics_and_worst_frames(tmp_path, detector_run, boxed_data):
    data = shutil.copytree(boxed_data, tmp_path / "data")
    (data / "labels/test/0080.txt").write_text(9 * "0 .1 .1 .05 .05\n")
    result = evaluate_detection(detector_run, data, out=tmp_path / "out")
    html = (tmp_path / "out/report.html").read_text()
    for text in (html, result.summary(), result._repr_html_()):
        assert f"{result.map50:.3f}" in text
    assert "0080.png" not in html
    digest = compute_file_digest(data / "images/test/0080.png")
    assert f"{digest}: 9 missed" in html.split("The worst frames")[1].split("<figcaption>")[1]
