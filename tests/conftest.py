import os
import shutil
import signal
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from hypothesis import settings
from playwright.sync_api import sync_playwright

import surgsynth
from surgsynth.core.size import Size
from surgsynth.core.stereo import SIDE_BY_SIDE, View
from surgsynth.data.procedural.dataset import write_scene_dataset
from surgsynth.data.procedural.scene import Scene
from surgsynth.io.video.writer import write_video
from surgsynth.nn.backbones import DINOV2, MOBILENET, RESNET, find_weights
from surgsynth.segmentation.sam import SAM2_WEIGHTS
from surgsynth.utils.weights import fetch_weights
from tests.helpers import SMALL_CONFIG, save_frames

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")

SLOW_FIXTURES = ("translator_run", "detector_run", "conditional_run")
SLOW_MODULES = ("test_package", "test_distributed", "test_commands", "test_fault_injection")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "PYTEST_XDIST_WORKER" in os.environ:  # each worker, and all that it starts, gets one core
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign tests that share a trained model, or a file, to one worker. Start slow ones first."""
    items.sort(key=lambda item: item.path.stem not in SLOW_MODULES)
    for item in items:
        shared = (name for name in SLOW_FIXTURES if name in item.fixturenames)
        item.add_marker(
            pytest.mark.xdist_group(next(shared, item.path.stem + item.path.parent.name))
        )


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    os.environ["SURGSYNTH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def limit_segmentation():
    """SAM 2 takes over a second for each frame."""
    with patch("surgsynth.detection.augment.sources.MAX_SEGMENTED_FRAMES", 4):
        yield


@pytest.fixture(scope="session")
def pretrained():
    """Download the pretrained weights, for tests that block the network."""
    for name in (DINOV2, MOBILENET, RESNET):
        find_weights(name)
    fetch_weights(SAM2_WEIGHTS)


@pytest.fixture(scope="session")
def scene_data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scene")
    write_scene_dataset(directory, Size(64, 48), {"train": 56, "val": 8, "test": 12})
    return directory


@pytest.fixture(scope="session")
def conditional_run(tmp_path_factory, scene_data):
    run = tmp_path_factory.mktemp("conditional")
    config = {"width": 32, "batch": 2, "reviews": 2}
    surgsynth.train_synthesis(scene_data, run, condition="class", steps=250, config=config)
    return run


@pytest.fixture(scope="session")
def boxed_data(tmp_path_factory):
    """Frames large enough for a detector to resolve a tip."""
    directory = tmp_path_factory.mktemp("boxed")
    write_scene_dataset(directory, Size(128, 96), {"train": 64, "val": 8, "test": 24})
    return directory


@pytest.fixture(scope="session")
def detector_run(tmp_path_factory, boxed_data):
    run = tmp_path_factory.mktemp("detector")
    surgsynth.train_detection(boxed_data, run, steps=250, config={"reviews": 1, "batch": 4})
    return run


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory, scene_data):
    run = tmp_path_factory.mktemp("plain")
    surgsynth.train_synthesis(scene_data, run, steps=3, config=SMALL_CONFIG)
    return run


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    """A phantom as stereo images and as a tagged clip, and other patients' surgery in mono."""
    directory = tmp_path_factory.mktemp("footage")
    size = Size(96, 64)
    renders = [Scene(index % 4, size).render_frame(1.3 * index, "phantom") for index in range(12)]
    for view in ("left", "right"):
        save_frames(directory / "pairs" / view, [getattr(render, view) for render in renders])
    surgery = [
        Scene(4 + index % 4, size).render_frame(index).left * (0.7 + index / 50)
        for index in range(24)
    ]
    save_frames(directory / "surgery", surgery)
    times = [0, 0.04, 0.08, 0.2, *(0.24 + 0.04 * index for index in range(8))]
    clip = [Scene(9, size).render_frame(2 + time, "phantom") for time in times]
    frames = (
        (time, [View(render.left), View(render.right)])
        for time, render in zip(times, clip, strict=True)
    )
    write_video(directory / "clip.mp4", frames, SIDE_BY_SIDE)
    paths = {name: directory / name for name in ("pairs", "surgery")}
    return SimpleNamespace(**paths, clip=directory / "clip.mp4", times=times)


@pytest.fixture(scope="session")
def translator_run(tmp_path_factory, footage):
    run = tmp_path_factory.mktemp("translator")
    config = {"width": 16, "reviews": 1}
    surgsynth.train_translation(footage.pairs, footage.surgery, run, steps=250, config=config)
    return run


@pytest.fixture(scope="session")
def browser_at():
    """Launch Chromium with a real device scale factor: an emulated one has no device pixels."""
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("These tests drive Chromium, which is not installed.")
    with sync_playwright() as playwright:
        yield lambda scale=1: playwright.chromium.launch(
            executable_path=executable,
            args=["--window-size=720,620", f"--force-device-scale-factor={scale}"],
        )
