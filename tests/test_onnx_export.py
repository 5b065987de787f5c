import numpy as np
import pytest
import torch

from surgsynth import (
    OutputError,
    ParameterError,
    ResourceError,
    detect,
    export,
    generate,
    load_model,
    onnx_export,
    open_dataset,
    translate,
)
from surgsynth.io.images import read_image
from tests.helpers import ROOT, write_tree, write_untrained_model


def load_session(path):
    return onnx_export._create_session(path.read_bytes())


def encode_input(image):
    return image[None].transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1


def decode_output(output):
    return ((output + 1) * 127.5).round().clip(0, 255).transpose(0, 2, 3, 1)


def test_exported_generator_matches_generate(tmp_path, conditional_run):
    result = export(conditional_run, tmp_path / "a.onnx")
    dataset = tmp_path / "generated"
    generate(conditional_run, dataset, count=4, category="without-tools", keep_copies=True)
    generator = load_model(conditional_run, "cpu")
    session = load_session(result.out)
    noise = generator.network.sample_noise(range(4)).numpy()
    [output] = session.run(None, {"noise": noise, "classes": np.ones(4, np.int64)})
    expected = [read_image(frame.path) for frame in open_dataset(dataset).frames]
    assert np.abs(decode_output(output) - expected).mean() < 1.5  # `generate` may use bfloat16
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata == result.metadata
    assert metadata["model"] == generator.header.digest
    assert "['with-tools', 'without-tools']" in metadata["preprocessing"]
    assert str(ROOT).encode() not in result.out.read_bytes()


def test_exported_translator_matches_translate(tmp_path, translator_run, footage):
    source = footage.pairs / "left/003.png"
    translate(translator_run, source, tmp_path / "expected.png")
    session = load_session(export(translator_run, tmp_path / "a.onnx").out)
    [output] = session.run(None, {"eyes": encode_input(read_image(source))})
    [image] = decode_output(output)
    assert np.abs(image - read_image(tmp_path / "expected.png")).mean() < 1.5
    assert np.abs(image - read_image(source)).mean() > 3


def test_exported_detector_matches_detect(tmp_path, detector_run, boxed_data):
    frame = next(frame for frame in open_dataset(boxed_data).split("test") if frame.boxes)
    table = detect(detector_run, frame.path, tmp_path / "detections").table
    *_, confidence, x1, y1, x2, y2 = table.read_text().splitlines()[1].split(",")
    session = load_session(export(detector_run, tmp_path / "a.onnx").out)
    [boxes_xyxy], [scores] = session.run(None, {"images": encode_input(read_image(frame.path))})
    assert scores.max() == pytest.approx(float(confidence), abs=0.05)
    assert boxes_xyxy[scores.max(1).argmax()] == pytest.approx(np.float32([x1, y1, x2, y2]), abs=3)


@pytest.mark.parametrize(
    ("task", "method", "spec_fields", "input_names"),
    [
        ("synthesis", "fast", {"box_classes": ["tip"]}, ["noise", "boxes"]),
        ("synthesis", "ada", {"classes": {"a": 1, "b": 2}}, ["noise", "classes"]),
        ("translation", "cross-domain", {}, ["eyes"]),
        ("translation", "cyclegan", {}, ["eyes"]),
        ("detection", "dinov2", {"classes": {"a": 1, "b": 2}}, ["images"]),
        ("detection", "yolov5n", {"classes": {"a": 1, "b": 2}}, ["images"]),
    ],
)
def test_every_other_method_exports(tmp_path, task, method, spec_fields, input_names):
    model = write_untrained_model(tmp_path / "model", task, method, **spec_fields)
    result = export(model, tmp_path / "a.ONNX")
    assert list(result.inputs) == input_names
    assert 0 < result.error < 1e-3
    assert result.metadata["postprocessing"] in result.summary()


def test_file_that_fails_verification_is_not_written(tmp_path, monkeypatch):
    model = write_untrained_model(tmp_path / "model", "translation", "cyclegan")
    serialize_graph = onnx_export._serialize_graph

    def serialize_perturbed_graph(graph, metadata):
        for parameter in graph.network.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
        return serialize_graph(graph, metadata)

    monkeypatch.setattr(onnx_export, "_serialize_graph", serialize_perturbed_graph)
    with pytest.raises(ResourceError, match="differs from PyTorch"):
        export(model, tmp_path / "a.onnx")
    assert list(tmp_path.iterdir()) == [model]


def test_existing_path_or_wrong_suffix_is_rejected(tmp_path):
    model = write_untrained_model(tmp_path / "model", "synthesis", "fast")
    write_tree(tmp_path, {"a.onnx": "original"})
    with pytest.raises(OutputError, match="exists already"):
        export(model, tmp_path / "a.onnx")
    with pytest.raises(ParameterError, match=r"`out` must end in \.onnx"):
        export(model, tmp_path / "a")
    assert (tmp_path / "a.onnx").read_text() == "original"
