"""Under torchrun: train each task with and without an interruption, then run inference."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import surgsynth
from surgsynth.training.step_runner import StepRunner

RUN_NAMES = ("synthesis", "stylegan", "translation", "detection")


def train_all(directory, data, footage):
    """Return the step that each run resumed from."""
    options = {"steps": 4, "device": "cpu"}
    calls = [
        lambda out: surgsynth.train_synthesis(
            data, out, condition="boxes", config={"width": 16, "batch": 1}, **options
        ),
        lambda out: surgsynth.train_synthesis(
            data, out, method="ada", config={"width": 8}, **options
        ),
        lambda out: surgsynth.train_translation(
            footage / "pairs", footage / "surgery", out, config={"width": 16}, **options
        ),
        lambda out: surgsynth.train_detection(data, out, unlabelled=footage / "surgery", **options),
    ]
    resumed_from = {}
    for name, call in zip(RUN_NAMES, calls, strict=True):
        with suppress(surgsynth.Interrupted):
            resumed_from[name] = call(directory / name).resumed_from
    return resumed_from


def run_inference(runs, out, footage):
    surgsynth.generate(runs / "synthesis", out / "generated", count=9, device="cpu")
    surgsynth.translate(runs / "translation", footage, out / "translated", device="cpu")
    options = {"confidence": 0.001, "labels": "yolo", "overlay": True, "device": "cpu"}
    surgsynth.detect(runs / "detection", footage, out / "detected", **options)


def run_step_and_interrupt(runner, step, lr_scale, run_step=StepRunner.__call__):
    if step.index == 1:
        os.kill(os.getpid(), signal.SIGTERM)
    return run_step(runner, step, lr_scale)


if __name__ == "__main__":
    directory, data, footage = map(Path, sys.argv[1:])
    train_all(directory / "uninterrupted", data, footage)
    with patch.object(StepRunner, "__call__", run_step_and_interrupt):
        train_all(directory / "resumed", data, footage)
    resumed_from = train_all(directory / "resumed", data, footage)
    run_inference(directory / "uninterrupted", directory / "sharded", footage)
    if os.environ["RANK"] == "0":
        print(json.dumps(resumed_from))
