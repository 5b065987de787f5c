import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import surgsynth
from surgsynth import MethodSpec, ParameterError, StoredFileError, load_model, register_method
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.method import DetectionMethod
from surgsynth.detection.network import DetectorNetwork
from surgsynth.models import registry
from tests.helpers import write_untrained_model


class ConstantBoxConfig(DetectionConfig):
    initial_size: float = 8


class ConstantBoxNetwork(DetectorNetwork):
    """Predicts one learned box for every image."""

    def __init__(self, spec, config):
        super().__init__(spec)
        self.box = nn.Parameter(torch.tensor([0, 0, config.initial_size, config.initial_size]))

    def forward(self, images):
        scores = images.new_zeros(len(images), 1, len(self.class_names))
        scores[..., 0] = 0.9
        return self.box.expand(len(images), 1, 4), scores


class ConstantBoxMethod(DetectionMethod):
    def create_optimizers(self):
        return [torch.optim.SGD(self.network.parameters(), 100, momentum=0.1)]

    def compute_losses(self, batch):
        return {"box": F.l1_loss(self.network.box, batch.boxes_xyxy[batch.is_object].mean(0))}


def create_method_spec(**overrides):
    fields = {
        "task": "detection",
        "name": "constant",
        "config_class": ConstantBoxConfig,
        "network_class": ConstantBoxNetwork,
        "method_class": ConstantBoxMethod,
    }
    return MethodSpec(**fields | overrides)


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setitem(registry._methods, "detection", dict(registry.get_methods("detection")))


def test_registered_method_trains_resumes_and_loads(tmp_path, scene_data):
    register_method(create_method_spec())
    options = {"method": "constant", "config": {"initial_size": 5}}
    surgsynth.train_detection(scene_data, tmp_path, steps=2, **options)
    assert surgsynth.train_detection(scene_data, tmp_path, steps=4, **options).resumed_from == 2

    detector = load_model(tmp_path, device="cpu")
    assert detector.spec.config["initial_size"] == 5
    assert detector.network.box[2] > 5
    detections = detector.predict(surgsynth.open_dataset(scene_data)[0].load_image())
    assert detections.boxes_xyxy[0] == pytest.approx(detector.network.box.tolist(), abs=1e-3)

    del registry.get_methods("detection")["constant"]
    with pytest.raises(StoredFileError, match=r"'constant', which is not registered"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"name": "fast"}, "'fast' is registered already"), ({"task": "depth"}, "not 'depth'")],
)
def test_invalid_registration_raises(overrides, message):
    with pytest.raises(ParameterError, match=message):
        register_method(create_method_spec(**overrides))


@pytest.mark.parametrize(
    ("task", "class_name"),
    [("synthesis", "ImageGenerator"), ("detection", "Detector"), ("translation", "Translator")],
)
def test_load_model_returns_the_class_of_the_task(tmp_path, task, class_name):
    fields = {"classes": {"tip": 1}} if task == "detection" else {}
    path = write_untrained_model(tmp_path / "model.safetensors", task, "fast", **fields)
    model = load_model(path, device="cpu", precision="bfloat16")
    assert type(model) is getattr(surgsynth, class_name)
    assert model.runtime.dtype == torch.bfloat16
    assert repr(model) == f"{class_name}(method='fast', size='40x34', step=0, device='cpu')"
    with pytest.raises(ParameterError, match=r"`precision` must be one of .* not 'half'"):
        load_model(path, precision="half")


def test_inference_does_not_import_training(tmp_path):
    paths = [
        write_untrained_model(tmp_path / task, task, "fast", classes={"tip": 1})
        for task in registry.TASKS
    ]
    program = (
        "import sys, surgsynth; list(map(surgsynth.load_model, sys.argv[1:]));"
        "surgsynth.generate, surgsynth.detect, surgsynth.translate;"
        "print('surgsynth.training' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, *paths], text=True) == "False\n"
