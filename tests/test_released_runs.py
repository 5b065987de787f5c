"""A run of each method and conditioning, as release 0.4 stored it. See `stored/make_runs.py`."""

import csv
import json
import shutil
import tarfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import surgsynth
from surgsynth.io.images import read_image
from surgsynth.models.migrations import RENAMES, migrate_name
from tests.helpers import ROOT

SYNTHESIS_RUNS = [
    "synthesis-fast-none",
    "synthesis-fast-class",
    "synthesis-fast-boxes",
    "synthesis-diffaugment-none",
    "synthesis-diffaugment-class",
    "synthesis-ada-none",
    "synthesis-ada-class",
]
DETECTION_RUNS = ["detection-fast", "detection-yolov5n"]
TRANSLATION_RUNS = ["translation-fast", "translation-cross-domain", "translation-cyclegan"]


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests/stored/runs-0.4.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    """The expected outputs were computed in float32, and `generate` has no precision option."""
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)


def assert_same_outputs(actual_directory, expected_directory):
    expected_images = [path for path in expected_directory.rglob("*.png") if path.stem.isdigit()]
    assert expected_images
    for path in expected_images:
        actual = read_image(actual_directory / path.relative_to(expected_directory))
        assert np.abs(actual.astype(int) - read_image(path)).mean() < 0.05
    for path in expected_directory.glob("labels/0*.txt"):
        actual = np.loadtxt(actual_directory / path.relative_to(expected_directory))
        assert actual == pytest.approx(np.loadtxt(path), abs=1e-5)


@pytest.mark.parametrize("name", SYNTHESIS_RUNS)
def test_generator_output_is_unchanged(archive_directory, tmp_path, name):
    surgsynth.generate(archive_directory / name, tmp_path, count=2, keep_copies=True, device="cpu")
    assert_same_outputs(tmp_path, archive_directory / "expected" / name)


@pytest.mark.parametrize("name", TRANSLATION_RUNS)
def test_translator_output_is_unchanged(archive_directory, tmp_path, name):
    inputs = archive_directory / "phantom"
    surgsynth.translate(archive_directory / name, inputs, tmp_path, device="cpu")
    assert_same_outputs(tmp_path, archive_directory / "expected" / name)


@pytest.mark.parametrize("name", DETECTION_RUNS)
def test_detector_output_is_unchanged(archive_directory, name):
    expected = load_file(archive_directory / "expected" / name / "raw.safetensors")
    network = surgsynth.load_model(archive_directory / name, "cpu", "float32").network
    boxes, scores = network(expected["images"])
    torch.testing.assert_close(boxes, expected["boxes"], rtol=1e-3, atol=1e-2)
    torch.testing.assert_close(scores, expected["scores"], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", [*SYNTHESIS_RUNS, *DETECTION_RUNS, *TRANSLATION_RUNS])
def test_run_resumes_with_its_optimizer_state(archive_directory, monkeypatch, name):
    monkeypatch.chdir(archive_directory)
    expected = json.loads((archive_directory / "expected" / f"{name}.json").read_bytes())
    train = getattr(surgsynth, f"train_{name.partition('-')[0]}")
    run_directory = shutil.copytree(name, archive_directory / "resumed" / name)

    result = train(*expected["inputs"], run_directory, device="cpu", **expected["options"])

    assert (result.resumed_from, result.steps) == (2, 4)
    tensors = load_file(run_directory / "checkpoint.safetensors")
    norms = {key: float(tensor.double().norm()) for key, tensor in tensors.items()}
    expected_norms = {migrate_name(key): norm for key, norm in expected["resumed_norms"].items()}
    assert len(expected_norms) == len(expected["resumed_norms"])
    if name == "synthesis-fast-boxes":
        # It trains on composites, which differ from the release's, so only its counters can match.
        assert norms.keys() == expected_norms.keys()
        norms, expected_norms = (
            {key: norm for key, norm in values.items() if key.endswith(".step")}
            for values in (norms, expected_norms)
        )
        assert expected_norms
    assert norms == pytest.approx(expected_norms, rel=0.05, abs=0.01)
    with (run_directory / "log.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["step"] for row in rows] == ["1", "2", "3", "4"]
    assert not RENAMES.keys() & {word for column in rows[0] for word in column.split()}


def test_every_rename_is_used_by_a_released_key(archive_directory):
    paths = archive_directory.glob("expected/*.json")
    keys = (key for path in paths for key in json.loads(path.read_bytes())["resumed_norms"])
    assert RENAMES.keys() <= {component for key in keys for component in key.split(".")}


def test_released_model_keeps_its_digest(archive_directory):
    manifest = json.loads(
        (archive_directory / "expected/synthesis-fast-none/manifest.json").read_bytes()
    )
    model = surgsynth.load_model(archive_directory / "synthesis-fast-none")
    assert model.header.digest == manifest["frames"][0]["origin"]["model"]
