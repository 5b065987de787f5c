import json
import resource
import signal
import subprocess

import pytest

from surgsynth import open_dataset
from surgsynth.models.serialization import load_safetensors
from surgsynth.training.checkpoint import TrainingProgress
from tests.helpers import (
    COMMAND_PREFIX,
    have_equal_tensors,
    invoke_command,
    read_tree,
    run_command,
    wait_until,
    write_tree,
)


def test_help_imports_no_slow_library():
    process = run_command("train", "synthesis", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert process.returncode == 0
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "--minutes" in process.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "PIL"}


def test_run_resumes_exactly_after_sigint_sigkill_and_full_disk(tmp_path, scene_data):
    config = write_tree(
        tmp_path, {"c.toml": "width=16\nbatch=1\ncheckpoint_seconds=0.2\nreviews=1"}
    )
    train = ["train", "synthesis", scene_data, "--config", config / "c.toml", "--steps=80"]
    train += ["--device=cpu", "--json", "--out"]
    run = tmp_path / "run"
    checkpoint = run / "checkpoint.safetensors"

    def read_saved_step():
        return load_safetensors(checkpoint, TrainingProgress)[1].step if checkpoint.exists() else 0

    for signal_number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        start_step = read_saved_step()
        arguments = [*COMMAND_PREFIX, *map(str, train), run]
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
            wait_until(lambda start_step=start_step: read_saved_step() > start_step, process)
            process.send_signal(signal_number)
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == status

    start_step = read_saved_step()
    disk_full_process = run_command(
        *train, run, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
    )
    assert disk_full_process.returncode == 1
    assert "Free some disk space" in disk_full_process.stderr.splitlines()[-1]

    assert json.loads(invoke_command(*train, run).stdout)["resumed_from"] == start_step > 0
    invoke_command(*train, tmp_path / "uninterrupted")
    for name in ("model.safetensors", "checkpoint.safetensors"):
        assert have_equal_tensors(run / name, tmp_path / "uninterrupted" / name)


def test_unavailable_weights_error_gives_download_url(tmp_path, scene_data):
    env = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "SURGSYNTH_BACKBONES": ""}
    process = run_command("train", "synthesis", scene_data, "--out", tmp_path / "run", env=env)
    assert process.returncode == 1
    assert (
        "https://huggingface.co/timm/resnet18.a1_in1k/resolve/491b427b45c94c7fb0e78b5474cc919aff584bbf/"
        in process.stderr
    )
    assert "Traceback" not in process.stderr


def test_generate_and_evaluate_print_json_or_a_table(tmp_path, conditional_run, scene_data):
    generated = invoke_command(
        "generate", conditional_run, "--count=4", "--class=with-tools", "--out", tmp_path, "--json"
    )
    assert json.loads(generated.stdout)["count"] == len(open_dataset(tmp_path).frames) == 4
    evaluate = ["evaluate", "images", scene_data, tmp_path, "--split=val"]
    metrics = json.loads(invoke_command(*evaluate, "--json").stdout)
    assert (metrics["synthetic"]["n"], metrics["floor"]["n_reference"]) == (4, 8)
    assert f"{metrics['floor']['frechet_distance']:.0f}" in invoke_command(*evaluate).stdout


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train synthesis missing --out run", "missing does not exist"),
        ("train synthesis empty --out run", "holds no images"),
        ("train synthesis one --out run", "too few training frames"),
        ("train synthesis one --out one", "not empty: it holds a.png"),
        ("train synthesis one --out one/a.png", "is a file"),
        ("train synthesis one --out run --method slow", "--method must be one of"),
        ("train synthesis one --out run --condition colour", "--condition must be"),
        ("train synthesis one --out run --config no.toml", "no.toml does not exist"),
        ("generate one --out run", "no trained model"),
        ("generate one/a.png --out run", "a.png is damaged"),
        ("demo --out one", "not empty"),
        ("demo --out one/a.png/below", "Not a directory"),
    ],
)
def test_user_error_prints_message_and_writes_nothing(tmp_path, monkeypatch, command_line, message):
    original_tree = read_tree(write_tree(tmp_path, {"one/a.png": None, "empty/.DS_Store": "x"}))
    monkeypatch.chdir(tmp_path)
    result = invoke_command(*command_line.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr.splitlines()[-1]
    assert read_tree(tmp_path) == original_tree
