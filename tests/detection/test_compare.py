import json
import shutil
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest

from surgsynth import DataError, compare, generate, load_model, open_dataset, train_synthesis
from surgsynth.core.size import Size
from surgsynth.core.types import Box, Detection, Frame
from surgsynth.data.procedural.dataset import write_scene_dataset
from surgsynth.detection.evaluate import score_detections
from surgsynth.detection.experiment import Comparison, Experiment, ScoredRun, explain_undetermined
from surgsynth.detection.leakage import GroundTruth
from surgsynth.metrics.arm_difference import ArmDifference
from tests.helpers import SMALL_CONFIG, invoke_command, read_tree, write_tree

SMALL_OPTIONS = {"seeds": 2, "steps": 4, "config": {"batch": 2, "reviews": 1}}


def write_dummy_labels(directory):
    labels = {
        f"labels/{path.stem}.txt": "0 .5 .5 .2 .2" for path in (directory / "images").iterdir()
    }
    return write_tree(directory, labels | {"classes.txt": "left_tip"})


def test_synthetic_frames_improve_a_one_frame_dataset_and_rerun_resumes(
    tmp_path, boxed_data, caplog
):
    data = shutil.copytree(boxed_data, tmp_path / "data")
    for frame in sorted(open_dataset(data).split("train"), key=lambda frame: len(frame.boxes))[:-1]:
        frame.path.unlink()
    write_scene_dataset(tmp_path / "synthetic", Size(128, 96), {"train": 40}, seed=1)
    arguments = ["compare", data, "--synthetic", tmp_path / "synthetic", "--out", tmp_path / "out"]
    config = write_tree(tmp_path, {"config.toml": "batch = 4"}) / "config.toml"
    arguments += ["--seeds=2", "--steps=80", "--config", config, "--json"]
    result = json.loads(invoke_command(*arguments).stdout)
    assert min(result["map50"]["augmented"]) > max(result["map50"]["real"])
    assert result["steps"] == {"real": 80, "augmented": 80}
    assert "not checked" in result["notes"][0]
    assert f"{result['map50']['difference']:+.3f}" in (tmp_path / "out/report.html").read_text()

    caplog.clear()
    rerun = invoke_command(*arguments)
    assert json.loads(rerun.stdout) == result
    assert "has completed" in caplog.text
    assert "Training for" not in caplog.text
    assert "another comparison" in invoke_command(*arguments, "--steps=90").stderr


def test_equal_epochs_scales_steps_and_adds_a_note(tmp_path, scene_data, plain_run):
    synthetic = write_dummy_labels(generate(plain_run, tmp_path / "synthetic", count=28).out)
    result = compare(scene_data, synthetic, tmp_path / "out", equal_epochs=True, **SMALL_OPTIONS)
    assert result.steps == {"real": 4, "augmented": 6}
    assert result.notes == [
        "The augmented arm had 1.5 times the updates, which may explain any gain."
    ]


def test_unlabelled_frames_add_an_arm_with_equal_steps_and_a_separate_gain(tmp_path, scene_data):
    for seed, name in enumerate(["synthetic", "unlabelled"], 1):
        write_scene_dataset(tmp_path / name, Size(64, 48), {"train": 4}, seed=seed)
    arguments = scene_data, tmp_path / "synthetic", tmp_path / "out"
    result = compare(*arguments, unlabelled=tmp_path / "unlabelled", **SMALL_OPTIONS)
    assert result.unlabelled_gain.real == result.map50.augmented
    assert load_model(tmp_path / "out/unlabelled-1").header.step == 4
    assert [path.parent.name for path in sorted(tmp_path.glob("out/*/teacher"))] == [
        "unlabelled-0",
        "unlabelled-1",
    ]
    assert "contribution of the unlabelled frames" in result.report.read_text()

    # A rerun takes the steps and the config from the stored runs, whatever the defaults are now.
    assert compare(*arguments, seeds=2).map50 == result.map50


def test_compare_rejects_held_out_leakage(tmp_path, scene_data):
    train_synthesis(scene_data / "images/val", tmp_path / "run", steps=1, config=SMALL_CONFIG)
    synthetic = write_dummy_labels(generate(tmp_path / "run", tmp_path / "synthetic", count=2).out)
    with pytest.raises(DataError, match="made from 8 validation or test frames"):
        compare(scene_data, synthetic, tmp_path / "out", **SMALL_OPTIONS)
    shutil.copytree(scene_data / "images/test", tmp_path / "copies/images")
    with pytest.raises(DataError, match="made from 12 validation or test frames"):
        compare(
            scene_data, write_dummy_labels(tmp_path / "copies"), tmp_path / "out", **SMALL_OPTIONS
        )
    assert not (tmp_path / "out").exists()


def test_report_gives_reasons_and_rollbacks_but_no_file_names(tmp_path, scene_data, monkeypatch):
    data = shutil.copytree(scene_data, tmp_path / "Doe_data")
    shutil.copy(data / "images/train/0001.png", data / "images/test/0070.png")
    write_scene_dataset(tmp_path / "Doe_synthetic", Size(64, 48), {"train": 4}, seed=1)
    train_run = Experiment.train_run
    monkeypatch.setattr(
        Experiment,
        "train_run",
        lambda self, arm, *args: replace(train_run(self, arm, *args), rollbacks=int(arm == "real")),
    )
    result = compare(data, tmp_path / "Doe_synthetic", tmp_path / "Doe_out", **SMALL_OPTIONS)
    assert (result.frames, result.leaked_frames, result.undertrained) == (11, 1, True)
    assert result.rollbacks == {"real": 2, "augmented": 0}
    html = result.report.read_text()
    assert "Undetermined: neither arm learned" in html
    assert "Rollbacks in the real arm: 2" in html
    assert result.videos[0].first_frame in html
    assert not any(b"Doe_" in content for content in read_tree(tmp_path / "Doe_out").values())


@pytest.mark.parametrize(
    ("real", "augmented", "undertrained", "reason"),
    [
        ([0.001, 0.0011], [0.007, 0.0071], False, "neither arm learned"),
        ([0.5, 0.5], [0.7, 0.7], False, "no variance"),
        ([0.5, 0.51], [0.7, 0.71], True, "undertrained"),
    ],
)
def test_uninformative_runs_are_undetermined(real, augmented, undertrained, reason):
    assert reason in explain_undetermined(ArmDifference.from_scores(real, augmented), undertrained)


def test_one_arm_that_learned_is_enough_for_a_conclusion():
    difference = ArmDifference.from_scores([0, 0], [0.7, 0.71])
    assert explain_undetermined(difference, undertrained=False) is None


@pytest.mark.parametrize(
    ("video_count", "unit", "cluster_count", "description"),
    [(2, "block", 10, "do not cover new patients"), (5, "video", 5, "between 5 videos")],
)
def test_gain_on_one_video_is_not_conclusive(
    tmp_path, video_count, unit, cluster_count, description
):
    box = Box("tip", 0.1, 0.1, 0.2, 0.2)
    names = [f"Doe_{index * video_count // 50}/{index}.png" for index in range(50)]
    write_tree(tmp_path, {name: name for name in names})
    frames = [Frame(tmp_path / name, Size(64, 48), boxes=(box,)) for name in names]

    def score_run(missed_count):
        detections = [[Detection(box, 0.9)] * (index >= missed_count) for index in range(50)]
        training = SimpleNamespace(rollbacks=0, undertrained=False)
        return ScoredRun(training, score_detections(frames, detections))

    result = Comparison.from_runs(
        list(map(score_run, (10, 10, 9))),
        list(map(score_run, (0, 1, 0))),
        report=tmp_path / "report.html",
        ground_truth=GroundTruth("test", frames, 0, 0, []),
        steps={"real": 1, "augmented": 1},
        notes=[],
    )
    assert (result.cluster_unit, result.clusters) == (unit, cluster_count)
    assert result.map50.low < 0 < result.map50.seed_low
    assert "the interval includes zero" in result.format_conclusion()
    assert [video.map50.difference > 0 for video in result.videos[:2]] == [True, False]
    assert description in result.build_section().text
    assert description in result.summary()
    assert "Doe_" not in f"{asdict(result)} {result.build_video_section()}"


def test_labels_in_one_block_are_undetermined():
    difference = ArmDifference.from_scores([0.5, 0.51], [0.7, 0.71]).add_cluster_variance([], 1)
    assert "one block" in explain_undetermined(difference, undertrained=False)
