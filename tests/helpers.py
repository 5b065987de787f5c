import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from typer.testing import CliRunner

from surgsynth.cli.commands import app
from surgsynth.core.size import Size
from surgsynth.core.types import Box
from surgsynth.models.model import write_model
from surgsynth.models.registry import get_method, get_methods
from surgsynth.models.spec import ModelHeader, ModelSpec

ROOT = Path(__file__).parents[1]
SMALL_CONFIG = {"width": 16, "batch": 1}
TINY_CONFIGS = {"fast": {"width": 16, "sampling_steps": 2}, "yolov5n": {}, "ada": {"width": 8}}
COMMAND_PREFIX = [sys.executable, "-m", "surgsynth"]


def write_image(path, size=(40, 20), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(image).save(path)
    return path


def save_frames(directory, images):
    directory.mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(directory / f"{index:03d}.png")
    return directory


def find_steel(image):
    """Return the mask of the built-in scene's tools, which alone are gray and not white."""
    return ((np.ptp(image, axis=2) < 16) & (image[..., 2] >= image[..., 0])).view(np.uint8)


def write_untrained_model(path, task, method, **spec_fields):
    """Perturb every weight, so that zero-initialized layers also affect the output."""
    method_spec = get_method(task, method)
    config_class = method_spec.config_class
    values = TINY_CONFIGS.get(method, {"width": 4, "blocks": 1})
    values = {key: value for key, value in values.items() if key in config_class.model_fields}
    values = config_class(**values).model_dump()  # a missing setting marks an earlier release
    spec = ModelSpec(
        task=task, method=method, size=Size(40, 34), seed=0, config=values, **spec_fields
    )
    torch.manual_seed(0)
    network = method_spec.network_class(spec, config_class(**values))
    for parameter in network.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    if spec.box_classes:
        network.store_layouts([(Box(spec.box_classes[0], 0.2, 0.3, 0.4, 0.5),), ()])
    write_model(path, network, ModelHeader(spec=spec, step=0))
    return path


def set_min_steps(monkeypatch, task, method, min_steps):
    method_spec = replace(get_method(task, method), min_steps=min_steps)
    monkeypatch.setitem(get_methods(task), method, method_spec)


def read_manifest_entries(dataset):
    return json.loads((dataset / "manifest.json").read_bytes())["frames"]


def write_tree(root, files):
    """Write `files`, a mapping from relative path to content. None is a 40x20 image."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            write_image(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def have_equal_tensors(first, second):
    first_tensors = load_file(first)
    second_tensors = load_file(second)
    return first_tensors.keys() == second_tensors.keys() and all(
        tensor.equal(second_tensors[name]) for name, tensor in first_tensors.items()
    )


def run_command(*arguments, env=None, **options):
    return subprocess.run(
        [*COMMAND_PREFIX, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=300,
        **options,
    )


def invoke_command(*arguments):
    """Run a command in this process, which avoids importing PyTorch again."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, "the process ended early"
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_contains(actual, expected):
    """Assert that JSON value `actual` equals `expected`, apart from additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-12)
    else:
        assert actual == expected
