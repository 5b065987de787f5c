import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from surgsynth import create_study
from tests.helpers import save_frames

COLORS = {"real": (200, 60, 60), "ours": (60, 200, 60), "baseline": (60, 60, 200)}
RIGHT_VIEW_COLOR = (120, 120, 0)


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """Arguments of `create_study`. Each source has a distinct color, which scripts can detect."""
    directory = tmp_path_factory.mktemp("sources")
    (directory / "real").mkdir()
    for index in range(4):
        image = Image.new("RGB", (160, 100), COLORS["real"])
        image.save(directory / f"real/patient{index}.jpg", comment="Theatre 4")
    save_frames(directory / "generated", 3 * [np.full((48, 64, 3), COLORS["ours"])])
    for name, left_color in COLORS.items():
        pair = np.hstack([np.full((48, 64, 3), color) for color in (left_color, RIGHT_VIEW_COLOR)])
        save_frames(directory / "stereo" / name, 15 * [pair])
    rows = [f"{scene};{['Prolapse', 'stenosis'][scene % 2]};Forceps;Ring" for scene in range(15)]
    (directory / "key.csv").write_text("\n".join(["Scene;Pathology;Instrument;Phase", *rows]))
    return SimpleNamespace(
        colors=COLORS,
        right_view_color=RIGHT_VIEW_COLOR,
        microscope={"synthetic": directory / "generated", "real": directory / "real"},
        stereo={
            "synthetic": {name: directory / "stereo" / name for name in ("ours", "baseline")},
            "real": directory / "stereo/real",
            "key": directory / "key.csv",
            "protocol": "stereo",
            "stereo": "side-by-side",
        },
    )


@pytest.fixture(scope="session")
def study_templates(tmp_path_factory, sources):
    """Study directories without answers. Tests must copy them before use."""
    directory = tmp_path_factory.mktemp("templates")
    return SimpleNamespace(
        microscope=create_study(out=directory / "microscope", **sources.microscope).out,
        stereo=create_study(out=directory / "stereo", readers=1, **sources.stereo).out,
        short_stereo=create_study(
            out=directory / "short", readers=1, items=1, **sources.stereo
        ).out,
    )


@pytest.fixture
def study(tmp_path, study_templates):
    """A microscope study with two readers and six items."""
    return shutil.copytree(study_templates.microscope, tmp_path / "study")


@pytest.fixture(scope="session")
def browser(browser_at):
    with browser_at() as browser:
        yield browser
