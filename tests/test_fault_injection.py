"""Every writing command under SIGKILL, a full disk and a lock conflict, with no network access."""

import random
import shutil
import signal

import pytest

from surgsynth.utils.filesystem import create_file, lock_directory
from tests.fault_injection import run_with_fault
from tests.helpers import ROOT, write_tree, write_untrained_model

STORED_DIRECTORY = ROOT / "tests/stored"
ATOMIC_COMMANDS = {
    "prepare": "prepare {clip} --keep-all --every 0 --out out",
    "generate": "generate {generator} --count 3 --keep-copies --out out",
    "translate": "translate {translator} {pairs} {clip} --out out",
    "translate a video": "translate {translator} {clip} --out out.mp4",
    "detect": "detect {detector} {clip} --overlay --labels yolo --confidence 0 --out out",
    "track": "track {detector} {clip} --overlay --confidence 0 --out out",
    "augment": "augment {data} --count 4 --minutes 0.05 --out out",
    "evaluate images": "evaluate images {small_set} {small_set} --out out",
    "evaluate detection": "evaluate detection {detector} {data} --out out",
    "evaluate translation": "evaluate translation {translator} {clip} --frames 2 --out out",
    "study create": "study create --real {surgery} --synthetic {small_set} --out out",
    "study report": "study report {study} --out out",
    "export": "export {translator} --out out.onnx",
}
RESUMABLE_COMMANDS = {
    "train synthesis": "train synthesis {small_set} --method ada --config {config} --steps 2 "
    "--out out",
    "train translation": "train translation {pairs} {small_set} --method cyclegan "
    "--config {config} --size 48 --steps 2 --out out",
    "train detection": "train detection {data} --size 32 --steps 2 --out out",
    "compare": "compare {data} --synthetic {data}/images/train --seeds 2 --size 32 --steps 1 "
    "--out out",
}
COMMANDS = ATOMIC_COMMANDS | RESUMABLE_COMMANDS


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, scene_data, footage, pretrained):
    """The values of the placeholders in the command templates."""
    directory = write_tree(tmp_path_factory.mktemp("inputs"), {"config.toml": "width=8"})
    (directory / "small_set").mkdir()
    for path in sorted(footage.surgery.iterdir())[:4]:
        shutil.copy(path, directory / "small_set")
    classes = {"left_tip": 1, "right_tip": 1}
    return vars(footage) | {
        "data": scene_data,
        "small_set": directory / "small_set",
        "config": directory / "config.toml",
        "study": STORED_DIRECTORY / "study-1",
        "generator": write_untrained_model(directory / "generator", "synthesis", "fast"),
        "translator": write_untrained_model(directory / "translator", "translation", "cyclegan"),
        "detector": write_untrained_model(
            directory / "detector", "detection", "yolov5n", classes=classes
        ),
    }


def list_visible_files(directory):
    """TensorBoard event files have timestamps for names, so their directory stands for them."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    visible = (path for path in paths if not any(part.startswith(".") for part in path.parts))
    return {path.parent if path.name.startswith("events.out.") else path for path in visible}


@pytest.mark.parametrize("name", COMMANDS)
def test_fault_is_reported_and_retry_gives_complete_output(tmp_path, inputs, name):
    arguments = [word.format(**inputs) for word in COMMANDS[name].split()]
    clean = tmp_path / "clean"
    faulted = tmp_path / "faulted"
    clean.mkdir()
    faulted.mkdir()
    baseline = run_with_fault(arguments, clean)
    assert baseline.status == 0, baseline.stderr

    def has_failed_with(result, cause):
        assert "Traceback" not in result.stderr
        return result.status == 1 and cause in result.stderr.splitlines()[-1]

    acquire_lock = lock_directory if arguments[-1] == "out" else create_file
    with pytest.raises(KeyboardInterrupt), acquire_lock(faulted / arguments[-1]):
        blocked = run_with_fault(arguments, faulted)
        assert has_failed_with(blocked, "Another surgsynth command is writing")
        raise KeyboardInterrupt
    assert has_failed_with(run_with_fault(arguments, faulted, max_file_bytes=1000), "disk")
    assert name in RESUMABLE_COMMANDS or not list_visible_files(faulted)

    kill_index = random.Random(name).randrange(baseline.write_count * 2 // 3)
    assert run_with_fault(arguments, faulted, kill_at=kill_index).status == -signal.SIGKILL
    retry = run_with_fault(arguments, faulted)
    assert retry.status == 0 or has_failed_with(retry, "is not empty"), retry.stderr
    assert list_visible_files(faulted) == list_visible_files(clean)
    for model in clean.rglob("model.safetensors") if name in RESUMABLE_COMMANDS else ():
        assert model.read_bytes() == (faulted / model.relative_to(clean)).read_bytes()


def test_kill_during_final_rename_loses_no_output(tmp_path, inputs):
    arguments = [word.format(**inputs) for word in COMMANDS["generate"].split()]
    clean = write_tree(tmp_path / "clean", {".keep": ""})
    write_count = run_with_fault(arguments, clean).write_count
    partial_output_count = 0
    for kill_index in range(write_count - 7, write_count):
        directory = write_tree(tmp_path / str(kill_index), {".keep": ""})
        run_with_fault(arguments, directory, kill_at=kill_index)
        partial_output_count += set() < list_visible_files(directory) < list_visible_files(clean)
        run_with_fault(arguments, directory)
        assert list_visible_files(directory) == list_visible_files(clean)
    assert partial_output_count
