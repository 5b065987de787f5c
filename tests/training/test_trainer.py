import csv
import errno
import math
import os
import signal
import time

import pytest
import torch
from safetensors.torch import load_file

from surgsynth import Interrupted, SurgsynthError
from surgsynth.models.model import read_model
from surgsynth.training import loggers, trainer
from surgsynth.utils.filesystem import lock_directory
from tests.helpers import have_equal_tensors, read_tree
from tests.training.toy import train_toy

TWO_VALIDATIONS = {"reviews": 2}


def run_at_step(step, action):
    return lambda index: action() if index == step else None


def raise_exit():
    raise SystemExit


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted_run")
    train_toy(directory, steps=60, config=TWO_VALIDATIONS)
    return directory


def assert_resumes_exactly(directory, uninterrupted_run, resumed_from):
    result = train_toy(directory, steps=60, config=TWO_VALIDATIONS)
    assert (result.resumed_from, result.steps) == (resumed_from, 60)
    for name in ("model", "last", "checkpoint"):
        assert have_equal_tensors(
            directory / f"{name}.safetensors", uninterrupted_run / f"{name}.safetensors"
        )


def test_training_reduces_loss_and_writes_log_previews_and_curves(uninterrupted_run):
    with (uninterrupted_run / "log.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert float(rows[-1]["generator loss"]) < float(rows[0]["generator loss"]) / 5
    assert [int(row["step"]) for row in rows if row["decay loss"]] == list(range(1, 60, 4))
    assert sorted(path.stem for path in (uninterrupted_run / "previews").iterdir()) == [
        "0000030",
        "0000060",
    ]
    assert (uninterrupted_run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_model_file_holds_ema_weights(uninterrupted_run):
    model, state = (
        load_file(uninterrupted_run / f"{name}.safetensors") for name in ("model", "checkpoint")
    )
    assert model["0.weight"].equal(state["ema_network.0.weight"])
    assert 0 < (model["0.weight"] - state["network.0.weight"]).abs().max() < 0.01
    assert 0 < (model["1.running_mean"] - state["network.1.running_mean"]).abs().max() < 0.1


def test_seed_changes_weights_and_caller_rng_is_restored(tmp_path, uninterrupted_run):
    before = torch.get_rng_state()
    train_toy(tmp_path, steps=60, seed=1, config=TWO_VALIDATIONS)
    assert torch.get_rng_state().equal(before)
    assert not have_equal_tensors(
        tmp_path / "model.safetensors", uninterrupted_run / "model.safetensors"
    )


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_model_and_resume_is_exact(tmp_path, uninterrupted_run, signum):
    with pytest.raises(Interrupted, match="step 18"):
        train_toy(
            tmp_path,
            steps=60,
            config=TWO_VALIDATIONS,
            on_step=run_at_step(17, lambda: signal.raise_signal(signum)),
        )
    assert read_model(tmp_path, "toy")[1].step == 18
    assert_resumes_exactly(tmp_path, uninterrupted_run, 18)


@pytest.mark.parametrize(("step", "resumed_from"), [(0, 0), (41, 30)])
def test_resume_after_crash_is_exact(tmp_path, uninterrupted_run, step, resumed_from):
    with pytest.raises(SystemExit):
        train_toy(tmp_path, steps=60, config=TWO_VALIDATIONS, on_step=run_at_step(step, raise_exit))
    assert_resumes_exactly(tmp_path, uninterrupted_run, resumed_from)


# A run writes its record and first checkpoint, then six files at each of its two validations.
@pytest.mark.parametrize("write_count", [0, 1, 3, 7, 9, 13])
def test_resume_after_full_disk_is_exact(tmp_path, uninterrupted_run, monkeypatch, write_count):
    monkeypatch.setattr(loggers, "MIN_SECONDS_BETWEEN_CSV_WRITES", math.inf)
    remaining_writes = iter(range(write_count))

    def fsync(descriptor):
        if next(remaining_writes, None) is None:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        train_toy(tmp_path, steps=60, config=TWO_VALIDATIONS)
    assert not list(tmp_path.rglob("*.partial"))
    assert_resumes_exactly(tmp_path, uninterrupted_run, 30 if write_count >= 8 else 0)


def test_finished_run_is_unchanged_until_budget_increases(tmp_path):
    train_toy(tmp_path, steps=10)
    before = read_tree(tmp_path)
    for steps in (10, 5):
        methods = []
        result = train_toy(tmp_path, steps=steps, instances=methods)
        assert (result.resumed_from, result.steps, methods) == (10, 10, [])
    assert read_tree(tmp_path) == before
    extended = train_toy(tmp_path, steps=15)
    assert (extended.resumed_from, extended.steps) == (10, 15)


def test_minutes_accumulate_across_resumes(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def advance_clock(index):
        clock[0] += 1
        if clock[0] == 40:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted):
        train_toy(tmp_path, minutes=1, on_step=advance_clock)
    clock[0] += 1000
    result = train_toy(tmp_path, minutes=1, on_step=advance_clock)
    assert result.resumed_from == 40
    assert 50 < result.steps <= 60 - trainer.SHUTDOWN_SECONDS
    assert result.minutes == pytest.approx(result.steps / 60)


def test_slow_first_step_does_not_end_run(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def advance_clock(index):
        clock[0] += 1 if index else 35

    assert 15 < train_toy(tmp_path, minutes=1, on_step=advance_clock).steps < 25


def test_best_and_last_models_are_saved(tmp_path):
    result = train_toy(tmp_path, steps=90, config={"reviews": 3}, scores=iter([5, 2, 9]))
    assert (result.best_step, result.figures) == (60, {"score": 2})
    assert read_model(tmp_path, "toy")[1].step == 60
    assert read_model(tmp_path / "last.safetensors", "toy")[1].step == 90


def test_transient_nan_is_rolled_back(tmp_path, caplog):
    faults = iter([True])
    result = train_toy(
        tmp_path,
        steps=60,
        config=TWO_VALIDATIONS,
        on_step=run_at_step(45, lambda: next(faults, False)),
    )
    assert (result.steps, result.rollbacks) == (60, 1)
    assert "NaN at step 46. Rolling back to step 30." in caplog.text
    assert all(tensor.isfinite().all() for tensor in load_file(result.model).values())


def test_persistent_nan_raises_and_keeps_finite_state(tmp_path):
    failures = []
    with pytest.raises(SurgsynthError, match=r"NaN at step 46, after 3 rollbacks.*step 30"):
        train_toy(
            tmp_path,
            steps=60,
            config=TWO_VALIDATIONS,
            on_step=run_at_step(45, lambda: not failures.append(1)),
        )
    assert len(failures) == 4
    for path in tmp_path.glob("*.safetensors"):
        assert all(tensor.isfinite().all() for tensor in load_file(path).values())


def test_locked_run_directory_raises(tmp_path):
    with lock_directory(tmp_path), pytest.raises(SurgsynthError, match="Another surgsynth command"):
        train_toy(tmp_path, steps=1)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:50], lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
def test_damaged_checkpoint_raises_and_is_unchanged(tmp_path, damage):
    train_toy(tmp_path, steps=2)
    checkpoint = tmp_path / "checkpoint.safetensors"
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    before = read_tree(tmp_path)
    with pytest.raises(SurgsynthError, match=r"checkpoint\.safetensors is damaged"):
        train_toy(tmp_path, steps=4)
    assert read_tree(tmp_path) == before


def test_model_without_checkpoint_is_not_overwritten(tmp_path):
    train_toy(tmp_path, steps=2)
    (tmp_path / "checkpoint.safetensors").unlink()
    with pytest.raises(SurgsynthError, match="no checkpoint"):
        train_toy(tmp_path, steps=4)
