from dataclasses import replace

import pytest
import torch

from surgsynth import evaluate_detection, open_dataset
from surgsynth.core.size import Size
from surgsynth.core.types import Box
from surgsynth.detection.center_loss import compute_center_losses
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.data import SampleSet, TrainingData
from surgsynth.detection.methods.yolov5n.loss import compute_yolo_losses
from surgsynth.io.annotations.voc import format_voc
from surgsynth.models.registry import get_method
from surgsynth.models.spec import ModelSpec
from tests.helpers import write_tree

LABEL = Box("tip", 0.1, 0.3, 0.25, 0.6)


def compute_logit_gradients(directory, method, ignored_boxes):
    """Return the loss's gradient on the finest [rows, columns] grid of one 128x64 frame."""
    (frame,) = open_dataset(write_tree(directory, {"a.png": None})).frames
    frame = replace(frame, boxes=(LABEL,), ignored_boxes=ignored_boxes)
    spec = ModelSpec(
        task="detection", method=method, size=Size(128, 64), seed=0, classes={"tip": 1}, config={}
    )
    sample_sets = (SampleSet(frames, spec, directory) for frames in ([frame], [], []))
    torch.manual_seed(0)
    config = DetectionConfig(batch=2, shift=0, zoom=0)
    batch = TrainingData(*sample_sets).sample_batch(config, 0, torch.device("cpu"))
    network = get_method("detection", method).network_class(spec, config)
    outputs = network.forward_raw(batch.images)
    if method == "fast":
        logits = outputs[1]
        losses = compute_center_losses(outputs, batch)
    else:
        logits = outputs[0][1]
        losses = compute_yolo_losses(outputs, network.anchors, batch)
    (gradients,) = torch.autograd.grad(sum(losses.values()), logits)
    return gradients[0].reshape(8, 16, -1).abs().sum(-1)


@pytest.mark.parametrize("method", ["fast", "yolov5n"])
def test_ignored_region_is_not_trained_as_background(tmp_path, method):
    baseline = compute_logit_gradients(tmp_path, method, ())
    gradients = compute_logit_gradients(tmp_path, method, (Box("tip", 0, 0, 0.74, 1),))
    assert baseline.all()
    assert not gradients[:, 7:12].any()
    assert gradients[:, 12:].equal(baseline[:, 12:])
    assert gradients[3, 2] == baseline[3, 2]  # the label inside the region still counts


def test_difficult_voc_box_is_not_scored(tmp_path, detector_run, boxed_data):
    frames = [frame for frame in open_dataset(boxed_data).split("test") if frame.boxes]
    difficult_object = (
        "<object><name>left_tip</name><difficult>1</difficult>"
        "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>4</ymax></bndbox></object>"
    )
    results = []
    for name, extra_object in (("baseline", ""), ("difficult", difficult_object)):
        for frame in frames[:4]:
            xml = format_voc(frame).replace("</annotation>", f"{extra_object}</annotation>")
            files = {frame.path.name: frame.path.read_bytes(), f"{frame.path.stem}.xml": xml}
            write_tree(tmp_path / name, files)
        results.append(evaluate_detection(detector_run, tmp_path / name))
    assert open_dataset(tmp_path / "difficult").frames[0].ignored_boxes
    assert results[0].map50 > 0.5
    assert results[1] == results[0]
