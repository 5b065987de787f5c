import json
import os
import subprocess
import sys

import surgsynth
from tests.helpers import ROOT

# `python -m surgsynth`, but the demo's models need 2 steps instead of 100, on fewer frames.
MAIN_WITH_LOW_MIN_STEPS = """
import dataclasses, runpy
from surgsynth.demo_pipeline.command import FRAME_COUNTS
from surgsynth.models.registry import TASKS, get_methods

FRAME_COUNTS.update(train=16, val=8, test=12)
for methods in map(get_methods, TASKS):
    methods["fast"] = dataclasses.replace(methods["fast"], min_steps=2)
runpy.run_module("surgsynth", run_name="__main__")
"""


def run_python(*arguments, env=None, cwd=None):
    command = [sys.executable, *map(str, arguments)]
    env = os.environ | (env or {})
    return subprocess.check_output(command, env=env, cwd=cwd, text=True, timeout=600)


def test_every_public_name_loads():
    assert all(getattr(surgsynth, name).__name__ == name for name in surgsynth.__all__)


def test_speed_benchmark_needs_neither_pyav_nor_downloads(tmp_path):
    (tmp_path / "av.py").write_text("raise ImportError")
    python_path = os.pathsep.join([str(tmp_path), str(ROOT / "src")])
    env = {"PYTHONPATH": python_path, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    table = run_python("-m", "benchmarks", "speed", "--sides=32", "--steps=4", env=env, cwd=ROOT)
    size, *measurements = table.splitlines()[-1].split()
    assert size == "32x32"
    assert min(map(float, measurements)) > 0


def test_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    pip = ["-m", "pip", "--quiet"]
    run_python(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT)
    run_python(*pip, "install", "--no-deps", "--no-index", "-t", site, *tmp_path.glob("*.whl"))
    assert (site / "surgsynth/py.typed").exists()
    options = {"env": {"PYTHONPATH": str(site)}, "cwd": tmp_path}
    package_path = run_python("-c", "import surgsynth; print(surgsynth.__file__)", **options)
    assert package_path.startswith(str(site))

    arguments = ["demo", "--out=demo", "--minutes=0.1", "--json"]
    result = json.loads(run_python("-c", MAIN_WITH_LOW_MIN_STEPS, *arguments, **options))
    page = (tmp_path / result["report"]).read_text("utf-8")
    assert f"{result['evaluation']['floor']['frechet_distance']:.0f}" in page
    assert page.count('src="data:image/png') == page.count("src=") == 9
    assert "dropped 2 blurred, 2 fogged, 2 duplicate" in page
    assert "study" in page
    assert not surgsynth.report_study(tmp_path / "demo/study").answers
    assert len(surgsynth.open_dataset(tmp_path / "demo/synthetic").frames) == 64
