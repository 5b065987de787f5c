"""Run each page's commands and code, in order, on tiny inputs. Only their budgets are reduced."""

import logging
import re
import shlex
import shutil
from contextlib import suppress
from functools import wraps
from inspect import signature
from pathlib import Path
from types import SimpleNamespace

import pytest

import surgsynth
from docs.make_reference import build_reference, get_api_function, list_commands
from surgsynth.cli import output
from surgsynth.core.size import Size
from surgsynth.core.stereo import SIDE_BY_SIDE, View
from surgsynth.data.procedural.dataset import write_scene_dataset
from surgsynth.data.procedural.scene import Scene
from surgsynth.io.video.writer import write_video
from surgsynth.models import registry
from tests.helpers import ROOT, invoke_command, write_tree, write_untrained_model

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SIZE = Size(96, 72)
BUDGETS = {"steps": 1, "seeds": 2, "count": 4, "frames": 2, "port": 0}


def read_code_blocks(page):
    return re.findall(r"```(sh|python|toml)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """The files that the pages assume."""
    directory = tmp_path_factory.mktemp("lab")
    write_scene_dataset(directory / "dataset", SIZE, {"train": 16, "val": 4, "test": 4})
    for patient in range(3):
        frames = (Scene(patient, SIZE).render_frame(2 * seconds) for seconds in range(8))
        write_video(
            directory / f"videos/{patient}.mp4", enumerate([View(frame.left)] for frame in frames)
        )
    frames = [Scene(3, SIZE).render_frame(seconds, "phantom") for seconds in range(4)]
    pairs = [[View(frame.left), View(frame.right)] for frame in frames]
    write_video(directory / "phantom/a.mp4", enumerate(pairs), SIDE_BY_SIDE)
    aliases = {
        "dataset": ["my-frames", "other-frames"],
        "dataset/images/val": ["made", "made-fast", "made-ada"],
        "dataset/labels/val": ["my-labels"],
        str(next((directory / "dataset/images/val").glob("*.png"))): ["frame.png"],
        "videos": ["surgery"],
        "videos/0.mp4": ["operation.mp4"],
        "phantom": ["translated", "baseline"],
        "phantom/a.mp4": ["phantom.mp4", "practice.mp4"],
    }
    for source, names in aliases.items():
        for name in names:
            (shutil.copy if "." in name else shutil.copytree)(directory / source, directory / name)
    tools = {"left_tip": 1, "right_tip": 1}
    write_untrained_model(directory / "detector", "detection", "yolov5n", classes=tools)
    write_untrained_model(directory / "look", "translation", "cyclegan")
    tables = {"key.csv": "scene,phase\na,suturing", "filled.csv": "reader,item,depth\nexpert 1,1,4"}
    return write_tree(directory, tables | {"paper.toml": "preset='paper'\nwidth=8\nbatch=4"})


def limit_budget(function, example_directory):
    """Wrap `function` to use the minimum budget, and to delete an existing output first."""

    @wraps(function)
    def call(*arguments, **options):
        bound = signature(function).bind(*arguments, **options)
        parameters = bound.signature.parameters
        values = bound.arguments
        values |= {name: value for name, value in BUDGETS.items() if name in parameters}
        if function.__name__ == "generate":
            values |= {"seeds": None}
        if "minutes" in parameters and "steps" not in parameters:
            values["minutes"] = 0.05
        if values.get("out") and (out := Path(values["out"])).exists():
            shutil.rmtree(out) if out.is_dir() else out.unlink()
        if values.get("source") == "0":  # for a camera
            values |= {"source": example_directory / "practice.mp4", "capture": {}}
        return function(*bound.args, **bound.kwargs)

    return call


def raise_interrupt(seconds):
    raise KeyboardInterrupt


def parse_commands(script):
    """Yield the arguments of each surgsynth command, without any launcher such as torchrun."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        with suppress(ValueError):
            yield words[words.index("surgsynth") + 1 :]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "surgsynth" in str(read_code_blocks(page))],
    ids=Path.name.fget,
)
def test_page_examples_run(tmp_path, monkeypatch, caplog, example_directory, page):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "lab"))
    monkeypatch.setattr(output, "time", SimpleNamespace(sleep=raise_interrupt))
    monkeypatch.setattr(output.signal, "signal", lambda *_: None)
    for _, command in list_commands():
        function = get_api_function(command)
        monkeypatch.setitem(
            vars(surgsynth), function.__name__, limit_budget(function, example_directory)
        )
    monkeypatch.setitem(registry._methods, "detection", dict(registry.get_methods("detection")))
    caplog.set_level(logging.INFO, "surgsynth")  # restores the level that a page changes
    namespace = {"surgsynth": surgsynth, "input": print}
    for language, text in read_code_blocks(page):
        if language == "python":
            exec(text, namespace)
        elif language == "toml":
            protocol = write_tree(tmp_path, {"protocol.toml": text}) / "protocol.toml"
            surgsynth.create_study("made", "own", real="my-frames", protocol=protocol)
        for line in parse_commands(text) if language == "sh" else ():
            if "--fid" in line:  # whose weights the tests cannot download
                line.remove("--fid")
            result = invoke_command(*line)
            assert result.exit_code == 0, (line, result.stderr)


def test_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text("utf-8") == build_reference(), "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=Path.name.fget)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ], file
