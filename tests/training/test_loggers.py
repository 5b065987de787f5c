import csv
import logging
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from surgsynth.training import loggers
from tests.training.toy import ToyMethod, train_toy


def read_log(run_directory):
    with (run_directory / "log.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [{name: float(value) for name, value in row.items() if value} for row in rows]


def read_scalars(run_directory):
    events = EventAccumulator(str(run_directory / "tensorboard")).Reload()
    return {
        tag: {scalar.step: scalar.value for scalar in events.Scalars(tag)}
        for tag in events.Tags()["scalars"]
    }


def test_log_has_loss_terms_learning_rate_gradient_norm_and_throughput(tmp_path, monkeypatch):
    gradient_norms = []
    step_adam = torch.optim.Adam.step

    def record_norm_and_step(optimizer):
        parameters = optimizer.param_groups[0]["params"]
        if parameters[0].shape == (1, 2, 1, 1):  # the discriminator
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            gradient_norms.append(float(torch.cat([g.flatten() for g in gradients]).norm()))
        step_adam(optimizer)

    monkeypatch.setattr(torch.optim.Adam, "step", record_norm_and_step)
    train_toy(tmp_path, steps=4)

    rows = read_log(tmp_path)
    for index, row in enumerate(rows):
        terms = row["generator loss/regression"] + row["generator loss/adversarial"]
        assert row["generator loss"] == pytest.approx(terms, rel=1e-5)
        decay = min(1, (1 - index / 4) / 0.6 + 0.02)
        assert row["generator learning rate"] == pytest.approx(0.02 * (index + 1) / 20 * decay)
        assert row["steps per second"] > 0
    del gradient_norms[1]  # the decay phase of step 0
    assert [row["discriminator gradient norm"] for row in rows] == pytest.approx(gradient_norms)


def test_rows_are_written_before_the_first_validation(tmp_path, monkeypatch):
    monkeypatch.setattr(loggers, "MIN_SECONDS_BETWEEN_CSV_WRITES", 0)
    logged_steps = []

    def read_last_steps(index):
        if index == 5:
            logged_steps.append(read_log(tmp_path)[-1]["step"])
            logged_steps.append(max(read_scalars(tmp_path)["generator loss"]))

    train_toy(tmp_path, steps=10, on_step=read_last_steps)
    assert logged_steps == [5, 5]


def test_tensorboard_matches_csv_after_crash_and_resume(tmp_path):
    options = {"steps": 60, "config": {"reviews": 2}}
    with pytest.raises(ZeroDivisionError):
        train_toy(tmp_path, on_step=lambda index: 0 / (index - 40), **options)
    train_toy(tmp_path, **options)

    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [scalar.step for scalar in events.Scalars("generator loss")] == list(range(1, 61))
    scalars = read_scalars(tmp_path)
    for row in read_log(tmp_path):
        step = row.pop("step")
        del row["seconds"]
        assert {name: scalars[name][step] for name in row} == pytest.approx(row, rel=1e-5)


def test_tensorboard_can_be_disabled(tmp_path):
    train_toy(tmp_path, steps=2, config={"tensorboard": False})
    assert not (tmp_path / "tensorboard").exists()
    assert len(read_log(tmp_path)) == 2


def test_messages_obey_the_logger_level(tmp_path, caplog):
    train_toy(tmp_path / "default", steps=1)
    assert "Training for 1 steps on cpu" in caplog.text
    caplog.clear()
    with caplog.at_level(logging.WARNING, "surgsynth"):
        caplog.handler.setLevel(logging.NOTSET)
        train_toy(tmp_path / "quiet", steps=1)
    assert not caplog.records


@pytest.mark.parametrize(
    ("setup", "expected"),
    [("", "message\n"), ("logging.basicConfig()", "INFO:surgsynth.x:message\n")],
)
def test_messages_are_printed_once_with_or_without_logging_config(setup, expected):
    program = (
        f"import logging; from surgsynth.utils.logging import get_logger\n{setup}\n"
        "get_logger('surgsynth.x').info('message')"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.stderr == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a GPU.")
@pytest.mark.parametrize("cuda_graphs", [True, False])
def test_cuda_graphs_setting_controls_capture(tmp_path, monkeypatch, cuda_graphs):
    is_capturing = []
    initialize = ToyMethod.__init__

    def initialize_with_static_phase(method, *arguments):
        initialize(method, *arguments)
        decay = method.phases[2]

        def compute_losses(step):
            is_capturing.append(torch.cuda.is_current_stream_capturing())
            return decay.compute_losses(step)

        method.phases[2] = replace(decay, compute_losses=compute_losses, load_static_inputs=bool)

    monkeypatch.setattr(ToyMethod, "__init__", initialize_with_static_phase)
    train_toy(tmp_path, steps=12, device="cuda", config={"cuda_graphs": cuda_graphs})
    assert is_capturing == ([False, True] if cuda_graphs else [False, False, False])
