"""`stored/` has a sample of each format's every version, as its release wrote it. Never edit one.

All are of the built-in scene, and the study's answers and the pseudo-labels are scripted.
"""

import json
import re
import shutil

import numpy as np
import pytest

import surgsynth
from surgsynth import SurgsynthError
from surgsynth.detection.compare import ComparisonRecord
from surgsynth.detection.teacher import PseudoLabels
from surgsynth.io.images import read_image
from surgsynth.labelling.store import Progress
from surgsynth.segmentation.library import InstrumentLibrary
from surgsynth.utils.documents import Document
from tests.helpers import ROOT, assert_contains, read_tree

STORED = ROOT / "tests/stored"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def resume_run(stored, name="run-1"):
    frames = stored / "dataset-1", stored / "dataset-2"
    return surgsynth.train_translation(*frames, stored / name, method="cyclegan", steps=3)


def list_subclasses(base):
    return [base, *(cls for child in base.__subclasses__() for cls in list_subclasses(child))]


def test_every_version_of_every_format_has_a_sample():
    for name in surgsynth.__all__:  # imports every Document subclass
        getattr(surgsynth, name)
    expected = {
        (cls.model_fields["format"].default, version)
        for cls in list_subclasses(Document)
        if not cls.model_fields["format"].is_required()
        for version in range(1, cls.model_fields["version"].default + 1)
    }
    pattern = re.compile(rb'(surgsynth-[a-z-]+)\\?",\s*\\?"version\\?": ?(\d+)')
    headers = (match for data in read_tree(STORED).values() for match in pattern.findall(data))
    assert {(name.decode(), int(version)) for name, version in headers} == expected


def test_model_version_1_generates_its_stored_frames(tmp_path):
    expected_frames = surgsynth.open_dataset(STORED / "dataset-1").frames
    result = surgsynth.generate(
        STORED / "model-1.safetensors", tmp_path, count=len(expected_frames), keep_copies=True
    )
    for old, new in zip(expected_frames, surgsynth.open_dataset(result.out).frames, strict=True):
        assert old.origin == new.origin
        assert np.abs(read_image(old.path).astype(int) - read_image(new.path)).mean() < 1


def test_labelling_version_1_has_statuses():
    path = STORED / "labelling-1.json"
    assert list(Progress.parse(path.read_bytes(), path).frames.values()) == ["draft", "skipped"]


def test_dataset_version_2_has_origins_and_boxes():
    frames = surgsynth.open_dataset(STORED / "dataset-2").frames
    assert [frame.origin.real_pixels for frame in frames] == 4 * [True]
    assert any(frame.boxes for frame in frames)


@pytest.mark.parametrize("name", ["run-1", "run-1-model-3"])
def test_stored_run_translates_and_resumes(stored, name):
    assert surgsynth.translate(stored / name, stored / "dataset-1", stored / "out").frames == 4
    resumed = resume_run(stored, name)
    assert resumed.resumed_from == 2
    assert resumed.steps == 3


def test_stored_study_reproduces_its_report(stored):
    path = stored / "study-1/report/report.json"
    before = json.loads(path.read_bytes())
    assert surgsynth.report_study(stored / "study-1").answers > 0
    assert_contains(json.loads(path.read_bytes()), before)


def test_stored_comparison_parses():
    path = STORED / "comparison-1/comparison.json"
    assert ComparisonRecord.parse(path.read_bytes(), path).steps == {"real": 1, "augmented": 1}


def test_stored_instrument_library_draws_composites(tmp_path):
    library = InstrumentLibrary.read(STORED / "instruments-1.safetensors")
    composite = library.create_augmenter(library.size, tmp_path)(seed=0)
    assert composite.image.shape == (48, 64, 3)
    assert composite.source_indices


def test_stored_pseudo_labels_parse():
    path = STORED / "pseudo-labels-1.json"
    [labels] = PseudoLabels.parse(path.read_bytes(), path).frames.values()
    assert [box.name for box in labels.boxes] == ["left_tip", "right_tip"]


OPEN_FUNCTIONS = {
    "model-1.safetensors": lambda root: surgsynth.generate(
        root / "model-1.safetensors", root / "out"
    ),
    "run-1/model.safetensors": lambda root: surgsynth.translate(
        root / "run-1", root / "dataset-1", root / "out"
    ),
    "run-1/checkpoint.safetensors": resume_run,
    "run-1/run.json": resume_run,
    "dataset-2/manifest.json": lambda root: surgsynth.open_dataset(root / "dataset-2"),
    "study-1/study.json": lambda root: surgsynth.report_study(root / "study-1"),
    "study-1/answers.sqlite": lambda root: surgsynth.report_study(root / "study-1"),
}


def get_error_message(stored, name, corrupt):
    path = stored / name
    path.write_bytes(corrupt(path.read_bytes()))
    before = read_tree(stored)
    with pytest.raises(SurgsynthError) as raised:
        OPEN_FUNCTIONS[name](stored)
    assert {
        path: data for path, data in read_tree(stored).items() if path.suffix != ".lock"
    } == before
    return str(raised.value)


@pytest.mark.parametrize("name", OPEN_FUNCTIONS)
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.5])
def test_truncated_file_raises_and_is_unchanged(stored, name, kept_fraction):
    assert name in get_error_message(
        stored, name, lambda content: content[: int(kept_fraction * len(content))]
    )


@pytest.mark.parametrize("name", [name for name in OPEN_FUNCTIONS if not name.endswith("sqlite")])
def test_newer_version_raises_with_upgrade_hint(stored, name):
    def set_version_9(content):
        return re.sub(rb'(version\\?": ?)\d', rb"\g<1>9", content, count=1)

    assert "Upgrade surgsynth" in get_error_message(stored, name, set_version_9)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content.replace(b'width\\":4', b'width\\":5'),
        lambda content: content.replace(b'width\\":4', b'width\\":0'),
    ],
)
def test_corrupt_model_is_detected(stored, corrupt):
    assert "is damaged" in get_error_message(stored, "run-1/model.safetensors", corrupt)
