import shutil
from contextlib import nullcontext

import pytest

from surgsynth.core.size import Size
from surgsynth.data.procedural.dataset import write_scene_dataset
from surgsynth.labelling import encoders
from surgsynth.labelling.session import Session


@pytest.fixture
def without_learner(monkeypatch):
    """For tests of labelling by hand, in which proposals would arrive at varying times."""
    monkeypatch.setattr(Session, "learn_in_background", lambda *_: nullcontext())


@pytest.fixture
def with_mobilenet(monkeypatch):
    """The scene is varied, and would select DINOv2, which is much slower."""
    monkeypatch.setattr(encoders, "is_fixed_scene", lambda frames: True)


@pytest.fixture(scope="session")
def labelled_scene(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labelled_scene")
    write_scene_dataset(directory, Size(112, 84), {"train": 14, "val": 10})
    return directory


@pytest.fixture
def unlabelled_scene(tmp_path, labelled_scene):
    return shutil.copytree(labelled_scene, tmp_path / "scene", ignore=lambda *_: ["labels"])
