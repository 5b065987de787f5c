"""Extended runs, strict restores, locked files and budgets that cannot hold."""

import csv
import shutil
import time

import pytest
import torch

import surgsynth
from surgsynth import SurgsynthError
from surgsynth.models.serialization import load_safetensors, save_safetensors
from surgsynth.training.checkpoint import TrainingProgress
from surgsynth.training.method import compute_warmup_stable_decay
from surgsynth.translation.methods.cyclegan.method import CycleGanMethod
from surgsynth.utils.progress import track_progress
from tests.helpers import ROOT, have_equal_tensors, read_tree, set_min_steps
from tests.training.toy import ToyMethod, train_toy
from tests.utils.test_filesystem import block_renames, parse_kept_path

STORED = ROOT / "tests/stored"
DOMAINS = STORED / "dataset-1", STORED / "dataset-2"


def record_steps(monkeypatch, method_class):
    steps = []
    monkeypatch.setattr(method_class, "on_step_end", lambda _, step: steps.append(step))
    return steps


def edit_checkpoint(run_directory, edit):
    path = run_directory / "checkpoint.safetensors"
    tensors, progress = load_safetensors(path, TrainingProgress)
    save_safetensors(path, edit(tensors), progress)


def pop_messages(caplog):
    text = caplog.text
    caplog.clear()
    return text


def rename_tensors(old, new):
    return lambda tensors: {name.replace(old, new): tensor for name, tensor in tensors.items()}


@pytest.fixture
def stored_run(tmp_path):
    return shutil.copytree(STORED / "run-1", tmp_path / "run")


@pytest.fixture
def clock(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    return seconds


def test_extended_run_keeps_its_progress_and_trains_at_a_useful_rate(tmp_path, monkeypatch):
    steps = record_steps(monkeypatch, ToyMethod)
    train_toy(tmp_path, steps=20)
    train_toy(tmp_path, steps=60)
    assert [step.progress for step in steps] == [index / 20 for index in range(20)] + 40 * [1]
    assert compute_warmup_stable_decay(steps[19]) < 0.15
    assert compute_warmup_stable_decay(steps[20]) == 1
    assert compute_warmup_stable_decay(steps[-1]) < 0.05


def test_interrupted_run_holds_its_progress_under_a_larger_budget(tmp_path, monkeypatch):
    with pytest.raises(ZeroDivisionError):
        train_toy(
            tmp_path,
            steps=10,
            config={"checkpoint_seconds": 0},
            on_step=lambda index: 0 / (index - 6),
        )
    steps = record_steps(monkeypatch, ToyMethod)
    train_toy(tmp_path, steps=20)
    assert [step.progress for step in steps] == [max(0.6, index / 20) for index in range(6, 20)]


def test_released_checkpoint_is_extended_in_its_last_stage(stored_run, monkeypatch):
    steps = record_steps(monkeypatch, CycleGanMethod)
    surgsynth.train_translation(*DOMAINS, stored_run, method="cyclegan", steps=6)
    assert [step.progress for step in steps] == 4 * [1]


def test_extended_translator_does_not_restart_inverse_generator_phase(tmp_path, footage):
    checkpoints = []
    for steps in (1, 5):
        surgsynth.train_translation(
            footage.pairs,
            footage.surgery,
            tmp_path,
            mono_source=footage.surgery,
            mono_target=footage.surgery,
            size=48,
            steps=steps,
            config={"width": 16, "batch": 2},
        )
        checkpoints.append(
            load_safetensors(tmp_path / "checkpoint.safetensors", TrainingProgress)[0]
        )
    before, after = checkpoints
    changed = [name for name in before if not before[name].equal(after[name])]
    assert any(name.startswith("network.") for name in changed)
    assert not any("inverse_generator" in name for name in changed)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (rename_tensors("optimizers.discriminator", "optimizers.x"), "unexpected: optimizers.x"),
        (
            rename_tensors("discriminator.0.1.", "discriminator.0.7."),
            "unexpected: optimizers.discriminator.0.7",
        ),
        (
            rename_tensors("auxiliary_modules.bias", "auxiliary_modules.offset"),
            "missing: auxiliary_modules.bias",
        ),
        (lambda old: old | {"optimizers.discriminator.0.0.exp_avg": torch.zeros(9)}, "0.0.exp_avg"),
        (
            lambda old: {key: old[key] for key in old if "discriminator" not in key},
            "missing: optimizers",
        ),
    ],
)
def test_mismatched_checkpoint_raises_and_is_unchanged(tmp_path, edit, cause):
    train_toy(tmp_path, steps=2)
    edit_checkpoint(tmp_path, edit)
    before = read_tree(tmp_path)
    with pytest.raises(SurgsynthError, match=f"does not match.*{cause}"):
        train_toy(tmp_path, steps=4)
    assert read_tree(tmp_path) == before


def test_fine_tuning_rejects_renamed_auxiliary_modules(tmp_path, stored_run):
    edit_checkpoint(stored_run, rename_tensors("modules.discriminators", "modules.renamed"))
    with pytest.raises(SurgsynthError, match=r"missing: discriminators.*unexpected: renamed"):
        surgsynth.train_translation(
            *DOMAINS, tmp_path / "child", method="cyclegan", start_from=stored_run, steps=1
        )


@pytest.mark.parametrize("error_class", [KeyError, ValueError, ZeroDivisionError, RuntimeError])
def test_constructor_bug_is_not_reported_as_damage(monkeypatch, error_class):
    def raise_error(*_, **__):
        raise error_class("bug")

    monkeypatch.setattr(torch.nn, "Conv2d", raise_error)
    with pytest.raises(error_class, match="bug"):
        surgsynth.load_model(STORED / "run-1")


def test_undertrained_models_warn_and_count_their_parent(tmp_path, monkeypatch, caplog):
    set_min_steps(monkeypatch, "translation", "cyclegan", 4)
    assert surgsynth.load_model(STORED / "run-1").header.undertrained
    assert "is undertrained: it has 2 training steps" in pop_messages(caplog)
    for steps, expected in [(1, True), (2, False)]:
        result = surgsynth.train_translation(
            *DOMAINS,
            tmp_path / str(steps),
            method="cyclegan",
            start_from=STORED / "run-1",
            steps=steps,
        )
        assert result.undertrained == ("is undertrained" in pop_messages(caplog)) == expected
        assert surgsynth.load_model(result.model).header.undertrained == expected
        assert ("is undertrained" in pop_messages(caplog)) == expected


def test_locked_log_and_previews_do_not_stop_training(tmp_path, monkeypatch, caplog):
    block_renames(
        monkeypatch, lambda _, path: path.name in ("log.csv", "curves.png", "0000030.png")
    )
    assert train_toy(tmp_path, steps=60, config={"reviews": 2}).steps == 60
    assert "log.csv is open in another program" in pop_messages(caplog)
    (log_path,) = tmp_path.glob("log*.csv")
    assert list(csv.DictReader(log_path.read_text().splitlines()))[-1]["step"] == "60"


def test_locked_checkpoint_is_kept_and_the_run_resumes(tmp_path, monkeypatch):
    checkpoint = tmp_path / "checkpoint.safetensors"
    with monkeypatch.context() as patch, pytest.raises(SurgsynthError) as raised:
        block_renames(patch, lambda _, path: path == checkpoint and checkpoint.exists())
        train_toy(tmp_path, steps=3)
    assert train_toy(tmp_path, steps=3).steps == 3
    assert have_equal_tensors(parse_kept_path(raised.value), checkpoint)


@pytest.mark.parametrize(("has_total", "max_seconds"), [(True, 3), (False, 31)])
def test_setup_that_cannot_fit_the_budget_raises_early(
    tmp_path, monkeypatch, clock, has_total, max_seconds
):
    def read_frames(_):
        frames = (index for index in range(10_000))
        for _ in track_progress(frames, "Reading", 10_000 if has_total else None):
            clock[0] += 0.01

    monkeypatch.setattr(ToyMethod, "build_caches", read_frames)
    with pytest.raises(SurgsynthError, match=r"`minutes=0\.5` is too short: reading the data"):
        train_toy(tmp_path, minutes=0.5)
    assert clock[0] < max_seconds
    assert train_toy(tmp_path, minutes=2, steps=3).steps == 3
