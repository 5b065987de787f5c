import json

import numpy as np
import pytest
from PIL import Image

from surgsynth import Detector, evaluate_detection
from surgsynth.data.digests import compute_file_digest
from surgsynth.detection.detections import Detections
from tests.helpers import invoke_command, write_tree, write_untrained_model

CLASSES = ["hook", "tip"]
LABELS = {
    "Doe_1/1": "0 .2 .2 .2 .2\n1 .6 .6 .2 .2",
    "Doe_1/2": "1 .6 .6 .2 .2",
    "Doe_2/3": "1 .6 .6 .2 .2",
    "Doe_3/4": "",
}
# Each frame's detections: class id, confidence, x1, y1, x2, y2.
PREDICTIONS = [
    [(0, 0.9, 10, 10, 30, 30), (1, 0.8, 50, 50, 70, 70)],
    [(0, 0.4, 50, 50, 70, 70), (1, 0.2, 50, 50, 70, 70)],  # the wrong class is more confident
    [(1, 0.7, 57, 57, 63, 63)],  # the right position, at an IoU of 0.09
    [(0, 0.3, 10, 10, 30, 30)],
]


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """A model that predicts `PREDICTIONS`, and a dataset with `LABELS`."""

    def predict_stream(self, images, *thresholds):
        for image, rows in zip(images, map(np.float32, PREDICTIONS), strict=True):
            yield Detections(rows[:, 2:], rows[:, 1], rows[:, 0].astype(int), image, CLASSES)

    monkeypatch.setattr(Detector, "predict_stream", predict_stream)
    data = write_tree(tmp_path / "data", {"classes.txt": "\n".join(CLASSES)})
    for index, (stem, text) in enumerate(LABELS.items()):
        write_tree(data, {f"test/{stem}.txt": text})
        Image.new("RGB", (100, 100), (50 * index, 0, 0)).save(data / f"test/{stem}.png")
    classes = dict.fromkeys(CLASSES, 1)
    return write_untrained_model(tmp_path / "model", "detection", "yolov5n", classes=classes), data


def test_json_has_metrics_by_class_and_by_video(inputs):
    result = json.loads(invoke_command("evaluate", "detection", *inputs, "--json").stdout)
    keys = "precision", "recall", "f1", "tip_f1"
    assert [result["classes"]["hook"][key] for key in keys] == pytest.approx([1 / 3, 1, 0.5, 0.5])
    assert [result["classes"]["tip"][key] for key in keys] == pytest.approx([0.5, 1 / 3, 0.4, 0.8])
    assert [result[key] for key in keys] == pytest.approx([5 / 12, 2 / 3, 0.45, 0.65])
    assert result["confusion"] == {"classes": CLASSES, "counts": [[1, 0, 0], [1, 1, 1], [1, 1, 0]]}
    assert (result["suggested_confidence"], result["suggested_f1"]) == (0.75, 0.75)
    keys = "name", "frames", "map50", "precision", "recall", "f1"
    assert [[video[key] for key in keys] for video in result["videos"]] == [
        pytest.approx(["Doe_1", 2, 1, 2 / 3, 2 / 3, 2 / 3]),
        ["Doe_2", 1, 0, 0, 0, 0],
        ["Doe_3", 1, None, 0, None, None],
    ]


def test_summary_names_videos_and_report_gives_frame_ids(tmp_path, inputs):
    result = evaluate_detection(*inputs, out=tmp_path / "out")
    html = (tmp_path / "out/report.html").read_text()
    assert "Doe_2" in result.summary()
    assert "Doe_" not in html
    assert f"<td>2</td><td>{compute_file_digest(inputs[1] / 'test/Doe_2/3.png')}</td>" in html
    for text in (html, result.summary()):
        for expected in ("F1 by tip position", "Background", "0.75", "on the val split"):
            assert expected in text
