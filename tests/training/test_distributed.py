import json
import signal
import subprocess
import sys

import numpy as np

from surgsynth.io.video.reader import VideoReader
from tests.helpers import ROOT, have_equal_tensors, read_tree
from tests.training.distributed_script import RUN_NAMES, run_inference
from tests.training.toy import train_toy

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def run_torchrun(*arguments):
    command = [*TORCHRUN, *LOOPBACK, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=240)


def test_two_processes_keep_equal_weights_and_resume_exactly(tmp_path):
    toy_script = ROOT / "tests/training/toy.py"
    uninterrupted = run_torchrun(toy_script, tmp_path / "uninterrupted", 40)
    assert uninterrupted.returncode == 0, uninterrupted.stderr
    # Only the second process gets the signal; both must stop at the same step.
    assert (
        run_torchrun(toy_script, tmp_path / "resumed", 40, int(signal.SIGTERM), 12).returncode != 0
    )
    resumed = run_torchrun(toy_script, tmp_path / "resumed", 40)
    assert resumed.returncode == 0, resumed.stderr

    outputs = [
        np.load(tmp_path / f"{run}-rank{rank}.npy")
        for run in ("uninterrupted", "resumed")
        for rank in "01"
    ]
    assert [output[0] for output in outputs] == [0, 0, 13, 13]
    assert all(np.array_equal(output[1:], outputs[0][1:]) for output in outputs)
    assert have_equal_tensors(
        tmp_path / "uninterrupted/model.safetensors", tmp_path / "resumed/model.safetensors"
    )

    train_toy(tmp_path / "single", steps=40)  # rank 1 must have sampled other batches
    assert not have_equal_tensors(
        *(tmp_path / run / "model.safetensors" for run in ("uninterrupted", "single"))
    )


def test_command_prints_one_result_under_torchrun(tmp_path, scene_data):
    options = ["--out", tmp_path, "--steps=2", "--device=cpu", "--json"]
    process = run_torchrun("-m", "surgsynth", "train", "synthesis", scene_data, *options)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["steps"] == 2
    assert process.stderr.count("2 processes") == 1


def test_every_task_resumes_exactly_and_shards_inference(tmp_path, scene_data, footage):
    command = [
        ROOT / "tests/training/distributed_script.py",
        tmp_path,
        scene_data,
        footage.clip.parent,
    ]
    process = run_torchrun(*command)
    assert process.returncode == 0, process.stderr
    for name in RUN_NAMES:
        uninterrupted, interrupted = (
            tmp_path / run / name / "model.safetensors" for run in ("uninterrupted", "resumed")
        )
        assert have_equal_tensors(uninterrupted, interrupted), name
    assert json.loads(process.stdout) == dict.fromkeys(RUN_NAMES, 2)

    run_inference(tmp_path / "uninterrupted", tmp_path / "single", footage.clip.parent)
    sharded, single = (
        {path.relative_to(directory): content for path, content in read_tree(directory).items()}
        for directory in (tmp_path / "sharded", tmp_path / "single")
    )
    assert len(sharded) > 100
    assert sharded.keys() == single.keys()
    for name in (name for name in sharded if sharded[name] != single[name]):
        assert name.suffix == ".mp4"  # the encoder is not deterministic
        sharded_frames, single_frames = (
            read_video(tmp_path / run / name) for run in ("sharded", "single")
        )
        assert np.abs(sharded_frames - single_frames).mean() < 1


def read_video(video):
    return np.array(
        [[view.image for view in frame.load_views()] for frame in VideoReader(video).iter_frames()],
        float,
    )
