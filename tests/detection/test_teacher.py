import json
import shutil
import signal
from itertools import count

import numpy as np
import pytest
from PIL import Image

from surgsynth import (
    DataError,
    Interrupted,
    OutputError,
    evaluate_detection,
    open_dataset,
    train_detection,
)
from surgsynth.core.size import Size
from surgsynth.core.types import Box
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.procedural.dataset import write_scene_dataset
from surgsynth.detection.detections import Detections
from surgsynth.detection.teacher import select_labels
from surgsynth.metrics.tip_error import match_tips
from surgsynth.training.step_runner import StepRunner
from tests.helpers import have_equal_tensors, invoke_command


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    """Its label files are the reference, and training must ignore them."""
    directory = tmp_path_factory.mktemp("unlabelled")
    write_scene_dataset(directory, Size(128, 96), {"train": 10}, seed=5)
    return directory


def test_teacher_labels_locate_the_tips_and_are_marked_and_trained_on(
    tmp_path, boxed_data, unlabelled, monkeypatch, caplog
):
    steps = {"dinov2": 100, "fast": 2}
    monkeypatch.setattr(
        "surgsynth.detection.plan.get_default_steps", lambda method, *_: steps[method.name]
    )
    result = train_detection(boxed_data, tmp_path, unlabelled=unlabelled)
    document = json.loads((tmp_path / "pseudo_labels.json").read_bytes())
    frames = open_dataset(unlabelled).frames
    matches = [
        match_tips(
            frame.boxes, [Box(*box) for box in document["frames"][digest]["boxes"]], frame.size
        )
        for frame, digest in zip(frames, compute_content_digests(frames), strict=True)
    ]
    error_count = sum(match.false_negatives + match.false_positives for match in matches)
    assert sum(len(match.errors) for match in matches) > 2 * error_count
    assert document["model_labelled"]
    assert "64 real and 10 model-labelled frames" in caplog.text
    assert 60 * result.minutes > document["seconds"]


@pytest.mark.parametrize("interrupted_call", [1, 5])
def test_interrupt_in_either_stage_resumes_exactly(
    tmp_path, scene_data, unlabelled, monkeypatch, interrupted_call
):
    monkeypatch.setattr("surgsynth.detection.plan.get_default_steps", lambda *_: 3)
    options = {"unlabelled": unlabelled, "device": "cpu"}
    expected = train_detection(scene_data, tmp_path / "uninterrupted", **options)
    run_step = StepRunner.__call__
    call_counter = count(1)

    def run_step_and_interrupt(*arguments, **keywords):
        if next(call_counter) == interrupted_call:
            signal.raise_signal(signal.SIGINT)
        return run_step(*arguments, **keywords)

    monkeypatch.setattr(StepRunner, "__call__", run_step_and_interrupt)
    with pytest.raises(Interrupted):
        train_detection(scene_data, tmp_path / "run", **options)
    resumed = train_detection(scene_data, tmp_path / "run", **options)
    assert next(call_counter) == 7
    for name in ("model.safetensors", "teacher/model.safetensors"):
        assert have_equal_tensors(resumed.run / name, expected.run / name)
    with pytest.raises(OutputError, match="it has 10 unlabelled frames, not 0"):
        train_detection(scene_data, tmp_path / "run")


def test_test_frame_among_the_unlabelled_ones_is_not_scored(tmp_path, scene_data, unlabelled):
    frames = shutil.copytree(unlabelled / "images/train", tmp_path / "frames")
    with Image.open(scene_data / "images/test/0070.png") as image:
        image.resize((128, 96), Image.Resampling.BICUBIC).save(frames / "copy.png")
    arguments = [scene_data, "--unlabelled", frames, "--out", tmp_path / "run", "--steps=1"]
    invoke_command("train", "detection", *arguments)
    assert evaluate_detection(tmp_path / "run", scene_data).leaked_frames == 1


def test_labels_of_an_untrained_teacher_are_not_trained_on(
    tmp_path, scene_data, unlabelled, caplog
):
    train_detection(scene_data, tmp_path, unlabelled=unlabelled, steps=1)
    assert json.loads((tmp_path / "pseudo_labels.json").read_bytes())["frames"] == {}
    assert "`unlabelled` is not used" in caplog.text
    assert "Training on 56 real frames" in caplog.text


def test_input_without_new_frames_is_refused(tmp_path, scene_data):
    with pytest.raises(DataError, match="has no frames beyond"):
        train_detection(scene_data, tmp_path / "run", unlabelled=scene_data)
    assert not (tmp_path / "run").exists()


def test_uncertain_detections_are_ignored_and_duplicates_are_dropped():
    boxes = np.array([[0, 0, 10, 10], [1, 0, 10, 10], [10, 10, 20, 20]], np.float32)
    scores = np.array([0.9, 0.8, 0.21], np.float32)
    image = np.zeros((20, 20, 3), np.uint8)
    labels = select_labels(Detections(boxes, scores, np.array([0, 1, 1]), image, ["a", "b"]))
    assert labels.boxes == (Box("a", 0, 0, 0.5, 0.5),)
    assert labels.ignored_boxes == (Box("b", 0.5, 0.5, 1, 1),)
