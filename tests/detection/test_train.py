import re
import shutil
import signal
from itertools import count

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from surgsynth import (
    DataError,
    Interrupted,
    MethodSpec,
    OutputError,
    augment,
    evaluate_detection,
    load_model,
    open_dataset,
    register_method,
    train_detection,
)
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.data import TrainingData
from surgsynth.detection.method import DetectionMethod
from surgsynth.detection.methods.yolov5n import method as yolo_method
from surgsynth.detection.network import DetectorNetwork
from surgsynth.detection.plan import TrainingFrames
from surgsynth.models import registry
from tests.helpers import have_equal_tensors, write_image, write_tree

SMALL_OPTIONS = {"size": 64, "config": {"batch": 2, "reviews": 2}}


class SingleBoxNetwork(DetectorNetwork):
    def __init__(self, spec, config):
        super().__init__(spec)
        self.box = nn.Parameter(torch.tensor([8.0, 8, 24, 24]))

    def forward(self, images):
        scores = images.new_ones(len(images), 1, len(self.class_names))
        return self.box.expand(len(images), 1, 4), scores


class SingleBoxMethod(DetectionMethod):
    def create_optimizers(self):
        return [torch.optim.Adam(self.network.parameters())]

    def compute_losses(self, batch):
        return {"box": (self.network(batch.images)[0] - batch.boxes_xyxy).abs().mean()}


def test_trained_detector_localizes_both_classes(detector_run, boxed_data):
    result = evaluate_detection(detector_run, boxed_data)
    assert (result.split, result.frames) == ("test", 24)
    assert min(metrics["ap50"] for metrics in result.classes.values()) > 0.7
    assert result.tip_error < 3


@pytest.mark.parametrize("mean_fraction", [0.1, 0.5, 0.85])
def test_synthetic_fraction_decreases_around_its_configured_mean(mean_fraction):
    def compute_fractions(**options):
        config = DetectionConfig(synthetic_share=mean_fraction, **options)
        return np.array(list(map(config.get_synthetic_fraction, np.linspace(0, 1, 101))))

    fractions = compute_fractions()
    assert fractions.mean() == pytest.approx(mean_fraction)
    assert 1 >= fractions[0] > mean_fraction > fractions[-1] >= 0
    assert (compute_fractions(synthetic_first=False) == mean_fraction).all()


@pytest.mark.parametrize(
    ("class_name", "flip", "expects_flips"),
    [
        ("hook", "auto", True),
        ("left_tip", "auto", False),
        ("left_tip", True, True),
        ("hook", False, False),
    ],
)
def test_samples_are_flipped_only_for_symmetric_classes(
    tmp_path, monkeypatch, class_name, flip, expects_flips
):
    files = {"a.png": None, "a.txt": "0 .2 .5 .1 .1", "classes.txt": class_name}
    sample_batch = TrainingData.sample_batch
    batches = []

    def record_batch(*arguments):
        batches.append(sample_batch(*arguments))
        return batches[-1]

    monkeypatch.setattr(TrainingData, "sample_batch", record_batch)
    data = write_tree(tmp_path / "data", files)
    train_detection(data, tmp_path / "run", steps=1, size=64, config={"batch": 16, "flip": flip})
    assert bool((batches[0].boxes_xyxy[..., 0] > 32).any()) == expects_flips


def test_mirror_rule_of_augment_also_stops_flipping(tmp_path, scene_data):
    data = shutil.copytree(scene_data, tmp_path / "data")
    for path in data.glob("labels/*/*.txt"):  # one class, which the data lets be mirrored
        path.write_text(re.sub(r"(?m)^1 ", "0 ", path.read_text()))
    for path in (data / "data.yaml", *data.rglob("classes.txt")):
        path.write_text(path.read_text().replace("left_tip", "hook").replace("right_tip", "clip"))
    result = augment(data, tmp_path / "out", count=4, mirror="none", check=False)
    dataset = open_dataset(data)
    assert TrainingFrames.from_datasets(dataset).is_symmetric
    assert not TrainingFrames.from_datasets(dataset, open_dataset(result.synthetic)).is_symmetric


@pytest.mark.parametrize("method", ["fast", "yolov5n"])
def test_interrupted_run_resumes_exactly(tmp_path, scene_data, monkeypatch, method):
    # A short warmup makes YOLOv5n accumulate gradients across the interrupt.
    monkeypatch.setattr(yolo_method, "MIN_WARMUP_STEPS", 0)
    monkeypatch.setattr(yolo_method, "WARMUP_EPOCHS", 0.2)
    options = {"method": method, "steps": 24, "device": "cpu", **SMALL_OPTIONS}
    expected = train_detection(scene_data, tmp_path / "uninterrupted", **options)
    sample_batch = TrainingData.sample_batch
    call_counter = count(1)

    def sample_batch_and_interrupt(*arguments):
        if next(call_counter) == 20:
            signal.raise_signal(signal.SIGINT)
        return sample_batch(*arguments)

    monkeypatch.setattr(TrainingData, "sample_batch", sample_batch_and_interrupt)
    with pytest.raises(Interrupted):
        train_detection(scene_data, tmp_path / "run", **options)
    resumed = train_detection(scene_data, tmp_path / "run", **options)
    assert resumed.resumed_from == 20
    assert have_equal_tensors(resumed.model, expected.model)


@pytest.mark.parametrize(
    ("method", "loss_names"),
    [
        ("fast", ["box", "class"]),
        ("dinov2", ["box", "class"]),
        ("yolov5n", ["box", "objectness", "class"]),
    ],
)
def test_one_class_mixed_sizes_and_no_splits_train_with_named_losses(tmp_path, method, loss_names):
    data = write_tree(tmp_path / "data", {"a.png": None, "a.txt": "0 .5 .5 .3 .3", "b.png": None})
    write_image(data / "tall.png", (30, 70))
    write_tree(data, {"data.yaml": "fully_labelled: true"})
    run = train_detection(data, tmp_path / "run", method=method, steps=2, size="50x34").run
    assert list(evaluate_detection(run, data, split="train").classes) == ["0"]
    log_header = (run / "log.csv").read_text().splitlines()[0]
    assert all(name in log_header for name in loss_names)


@pytest.mark.parametrize(("seeds", "expected_steps"), [([0, 0, 0], 2), ([0, 1, 2], 8)])
def test_default_budget_is_shorter_on_a_fixed_scene(tmp_path, monkeypatch, seeds, expected_steps):
    monkeypatch.setattr("surgsynth.detection.method.DetectionMethod.steps_per_100_frames", 8)
    data = write_tree(tmp_path / "data", {f"{index}.txt": "0 .5 .5 .3 .3" for index in range(3)})
    for index, seed in enumerate(seeds):
        background = np.random.default_rng(seed).integers(50, 200, (32, 32, 3), np.uint8)
        Image.fromarray(background + 10 * index).save(data / f"{index}.png")
    assert train_detection(data, tmp_path / "run").steps == expected_steps


def test_dinov2_trains_and_predicts_in_bfloat16(tmp_path, scene_data):
    config = {"precision": "bfloat16", "batch": 2}
    train_detection(scene_data, tmp_path, method="dinov2", steps=2, config=config)
    detector = load_model(tmp_path, precision="bfloat16")
    scores = detector.predict(scene_data / "images/train/0003.png", confidence=0).scores
    assert len(scores)
    assert np.isfinite(scores).all()


def test_registered_method_needs_only_optimizers_and_losses(tmp_path, scene_data, monkeypatch):
    monkeypatch.setitem(registry._methods, "detection", dict(registry.get_methods("detection")))
    monkeypatch.setattr("surgsynth.detection.method.DetectionMethod.steps_per_100_frames", 3)
    method = MethodSpec(
        task="detection",
        name="single-box",
        config_class=DetectionConfig,
        network_class=SingleBoxNetwork,
        method_class=SingleBoxMethod,
    )
    register_method(method)
    result = train_detection(scene_data, tmp_path, method="single-box", config={"reviews": 1})
    assert result.steps == 3
    assert "mAP50" in result.figures
    detections = load_model(tmp_path).predict(scene_data / "images/train/0003.png")
    assert detections.boxes_xyxy == pytest.approx(np.tile([8, 8, 24, 24], (2, 1)), abs=0.1)


def test_resume_rejects_changed_labels(tmp_path, scene_data):
    data = shutil.copytree(scene_data, tmp_path / "data")
    train_detection(data, tmp_path / "run", steps=1, **SMALL_OPTIONS)
    (data / "labels/train/0003.txt").write_text("1 .5 .5 .1 .1")
    with pytest.raises(OutputError, match=r"different run: .* 1 of its 64 labelled frames changed"):
        train_detection(data, tmp_path / "run", steps=2, **SMALL_OPTIONS)


def test_errors_name_missing_boxes_and_unknown_classes(tmp_path, scene_data, detector_run):
    unlabelled = write_tree(tmp_path / "unlabelled", {"a.png": None})
    other = write_tree(tmp_path / "other", {"a.png": None, "a.txt": "0 .5 .5 .3 .3"})
    write_tree(other, {"classes.txt": "hook"})
    with pytest.raises(DataError, match="unlabelled has no boxes"):
        train_detection(unlabelled, tmp_path / "run")
    with pytest.raises(DataError, match="unlabelled has no boxes"):
        evaluate_detection(detector_run, unlabelled)
    with pytest.raises(DataError, match="differ from the real dataset's: it has hook"):
        train_detection(scene_data, tmp_path / "run", synthetic=other)
    with pytest.raises(DataError, match=r"differ from the model's: it has hook.*left_tip"):
        evaluate_detection(detector_run, other)
    assert not (tmp_path / "run").exists()
