import hashlib
import json
import shutil
import signal
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from surgsynth import (
    DataError,
    Interrupted,
    OutputError,
    ParameterError,
    augment,
    evaluate_detection,
    load_model,
    open_dataset,
    prepare,
    train_detection,
)
from surgsynth.core.size import Size
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.procedural.dataset import write_scene_dataset
from surgsynth.detection.augment.pseudo_labels import predict_pseudo_labels
from surgsynth.detection.data import TrainingData
from surgsynth.detection.ensemble import DetectorEnsemble
from surgsynth.detection.leakage import select_synthetic_frames
from surgsynth.detection.unlabelled import open_unlabelled
from surgsynth.metrics.arm_difference import ArmDifference
from surgsynth.metrics.average_precision import compute_average_precision
from tests.helpers import invoke_command, read_manifest_entries, read_tree, write_tree
from tests.video_helpers import encode_video, render_scene


@pytest.fixture(scope="module")
def unchecked_result(tmp_path_factory, boxed_data):
    data = tmp_path_factory.mktemp("train_only")
    for name in ("images/train", "labels/train"):
        shutil.copytree(boxed_data / name, data / name)
    shutil.copy(boxed_data / "classes.txt", data)
    return augment(data, tmp_path_factory.mktemp("unchecked_result"), count=40)


def test_labels_match_the_composited_tips(unchecked_result, detector_run):
    assert len(open_dataset(unchecked_result.synthetic).frames) == unchecked_result.count == 40
    assert evaluate_detection(detector_run, unchecked_result.synthetic).map50 > 0.6


def test_each_hand_occurs_at_most_once_and_is_not_mirrored_or_rotated(unchecked_result):
    assert unchecked_result.mirrored == unchecked_result.rotated == []
    for frame in open_dataset(unchecked_result.synthetic).frames:
        assert len({box.name for box in frame.boxes}) == len(frame.boxes)


def test_rotate_overrides_the_data_for_the_named_class(tmp_path, boxed_data, unchecked_result):
    def compute_x_std(result, name):
        frames = open_dataset(result.synthetic).frames
        return np.std([box.x1 for frame in frames for box in frame.boxes if box.name == name])

    result = augment(boxed_data, tmp_path, count=40, mirror="all", rotate="left_tip", check=False)
    assert (result.mirrored, result.rotated) == (["left_tip", "right_tip"], ["left_tip"])
    assert result.check is None
    assert compute_x_std(result, "left_tip") > 1.4 * compute_x_std(unchecked_result, "left_tip")


def test_trainer_draws_new_composites_unless_disabled_or_edited(
    tmp_path, boxed_data, unchecked_result, caplog
):
    def train_and_get_log(name, **config):
        caplog.clear()
        train_detection(boxed_data, tmp_path / name, synthetic=synthetic, steps=1, config=config)
        return caplog.text

    synthetic = shutil.copytree(unchecked_result.synthetic, tmp_path / "synthetic")
    assert "64 real and newly composited frames" in train_and_get_log("fresh")
    assert "64 real and 40 synthetic frames" in train_and_get_log("fixed", fresh_composites=False)
    (synthetic / "labels/000001.txt").write_text("0 .5 .5 .1 .1")
    assert "64 real and 40 synthetic frames" in train_and_get_log("edited")


def test_missing_validation_split_skips_the_ablation_with_a_note(unchecked_result):
    assert unchecked_result.check is None
    assert "was not checked" in unchecked_result.report.read_text()


def test_real_pixels_flag_is_written_and_survives_prepare(tmp_path, unchecked_result):
    assert "still patient data" in unchecked_result.report.read_text()
    prepared = prepare(unchecked_result.synthetic, tmp_path, keep_all=True).out
    for directory in (unchecked_result.synthetic, prepared):
        assert all(
            entry["synthetic"] and entry["origin"]["real_pixels"]
            for entry in read_manifest_entries(directory)
        )
        with Image.open(directory / read_manifest_entries(directory)[0]["file"]) as image:
            assert "Treat it as patient data" in image.text["Description"]


def test_ablation_reports_the_unlabelled_gain_separately(tmp_path, scene_data, monkeypatch, caplog):
    write_scene_dataset(tmp_path / "unlabelled", Size(64, 48), {"train": 10}, seed=5)
    # After 20 steps no detection is confident, so the true boxes replace the pseudo-labels.
    monkeypatch.setattr(
        "surgsynth.detection.augment.command.predict_pseudo_labels",
        lambda frames, *_: [replace(frame, model_labelled=True) for frame in frames],
    )
    monkeypatch.setattr("surgsynth.detection.method.DetectionMethod.steps_per_100_frames", 20)
    out = tmp_path / "out"
    result = augment(scene_data, out, unlabelled=tmp_path / "unlabelled", count=32)
    assert sorted(path.name for path in out.glob("[!.]*")) == ["report.html", "synthetic"]
    assert (result.check.split, result.check.steps) == ("val", {"real": 20, "augmented": 20})
    html = result.report.read_text()
    assert result.check.format_conclusion() in html
    assert result.check.undertrained
    assert result.check.format_conclusion().startswith("Undetermined")
    assert "contribution of the unlabelled frames is undetermined" in html
    assert caplog.text.count("56 train, 8 val, 12 test") == 1
    gain = ArmDifference.from_scores([0.5, 0.6], [0.7, 0.9])
    trained = replace(result, unlabelled_gain=gain, check=replace(result.check, undertrained=False))
    assert any("unlabelled frames contribute +0.250" in line for line in trained.format_findings())

    entries = read_manifest_entries(result.synthetic)
    assert {entry["model_labelled"] for entry in entries} == {True, False}
    dataset = open_dataset(scene_data)
    _, (warning,) = select_synthetic_frames(dataset, open_dataset(result.synthetic))
    source_ids = {digest for entry in entries for digest in entry["made_from"]}
    unlabelled_ids = source_ids - set(compute_content_digests(dataset.split("train")))
    assert unlabelled_ids <= set(
        compute_content_digests(open_dataset(tmp_path / "unlabelled").frames)
    )
    assert f"derive from {len(unlabelled_ids)} files that are not in this dataset" in warning

    # Evaluation recognizes a re-saved unlabelled frame, even after its source is deleted.
    data = shutil.copytree(scene_data, tmp_path / "data")
    with Image.open(tmp_path / "unlabelled/images/train/0003.png") as image:
        image.resize((128, 96), Image.Resampling.BICUBIC).save(data / "images/test/0070.png")
    shutil.rmtree(tmp_path / "unlabelled")
    train_detection(data, tmp_path / "run", synthetic=result.synthetic, steps=1)
    assert evaluate_detection(tmp_path / "run", data).leaked_frames == 1


def test_short_budget_writes_frames_and_skips_the_ablation_with_a_note(tmp_path, scene_data):
    result = json.loads(
        invoke_command("augment", scene_data, "--out", tmp_path, "--minutes=0.01", "--json").stdout
    )
    assert 32 <= result["count"] < 2000
    assert result["check"] is None
    assert "No time was left to train" in (tmp_path / "report.html").read_text()


def test_interrupt_writes_nothing_and_does_not_suggest_resuming(tmp_path, scene_data, monkeypatch):
    sample_batch = TrainingData.sample_batch

    def sample_batch_and_interrupt(*arguments):
        signal.raise_signal(signal.SIGINT)
        return sample_batch(*arguments)

    monkeypatch.setattr(TrainingData, "sample_batch", sample_batch_and_interrupt)
    with pytest.raises(Interrupted, match="Nothing was written"):
        augment(scene_data, tmp_path, count=2)
    assert not list(tmp_path.glob("[!.]*"))


def test_copies_of_held_out_frames_are_excluded_from_unlabelled_frames(tmp_path, boxed_data):
    dataset = open_dataset(boxed_data)
    write_scene_dataset(tmp_path / "scene", Size(128, 96), {"train": 5}, seed=5)
    unlabelled = shutil.copytree(tmp_path / "scene/images/train", tmp_path / "unlabelled")
    for index, frame in enumerate(dataset.split("val")):
        with Image.open(frame.path) as image:
            image.resize((256, 192)).save(unlabelled / f"copy{index}.jpg", quality=90)
    for index, frame in enumerate(dataset.split("test")):
        shutil.copy(frame.path, unlabelled / f"identical{index}.png")
    frames, warnings = open_unlabelled(unlabelled, dataset)
    assert [frame.path.suffix for frame in frames] == 5 * [".png"]
    assert warnings == ["32 unlabelled frames duplicate the dataset's, and are excluded."]


def test_held_out_ranges_of_a_prepared_video_are_excluded_from_unlabelled_frames(tmp_path):
    images = [render_scene(index).left for index in range(60)]
    video = encode_video(tmp_path / "a.mkv", images, times=list(range(60)))
    dataset = open_dataset(prepare(video, tmp_path / "data", keep_all=True).out)
    times = {
        split: {
            entry["time"]
            for entry in read_manifest_entries(dataset.root)
            if entry["split"] == split
        }
        for split in ("train", "test")
    }
    frames, _ = open_unlabelled(video, dataset)
    assert times["test"]
    assert frames
    assert {frame.time for frame in frames} <= times["train"]


def test_outputs_identify_sources_by_digest_and_test_frames_are_not_decoded(tmp_path, scene_data):
    data = shutil.copytree(scene_data, tmp_path / "Doe_dataset")
    for path in list(data.glob("*/train/0*")):
        path.rename(path.with_name(f"Doe_{path.name}"))
    for path in data.glob("images/test/*"):  # only the header stays readable
        path.write_bytes(path.read_bytes()[:200])
    write_scene_dataset(tmp_path / "Doe_unlabelled", Size(64, 48), {"train": 2}, seed=5)
    result = augment(data, tmp_path / "out", unlabelled=tmp_path / "Doe_unlabelled", minutes=0.01)
    assert not any(b"Doe_" in content for content in read_tree(tmp_path / "out").values())
    training_images = read_tree(data / "images/train").values()
    digests = {hashlib.sha256(content).hexdigest()[:16] for content in training_images}
    source_ids = {
        digest for entry in read_manifest_entries(result.synthetic) for digest in entry["made_from"]
    }
    assert source_ids
    assert source_ids <= digests


def test_count_that_cannot_fit_in_minutes_raises_early(tmp_path, scene_data):
    start_time = time.monotonic()
    with pytest.raises(ParameterError, match="`count=900000` does not fit in `minutes`"):
        augment(scene_data, tmp_path, count=900_000, minutes=2)
    assert time.monotonic() - start_time < 60
    assert not list(tmp_path.glob("[!.]*"))


def test_count_stops_at_the_deadline_and_keeps_its_frames(tmp_path, scene_data, monkeypatch):
    monkeypatch.setattr("surgsynth.detection.augment.writer._check_count_fits", lambda *_: None)
    result = augment(scene_data, tmp_path, count=900_000, minutes=0.01)
    assert "`minutes` allowed only 32 of `count=900000` frames." in result.notes


def test_ensemble_pseudo_labels_are_accurate(boxed_data, detector_run):
    frames = open_dataset(boxed_data).split("test")
    detector = load_model(detector_run)
    ensemble = DetectorEnsemble(2 * [detector.network])
    pseudo_labelled = predict_pseudo_labels(frames, ensemble, detector.runtime)
    labels = {frame.path: frame.boxes for frame in frames}
    predictions = [[(box, 1) for box in frame.boxes] for frame in pseudo_labelled]
    assert len(pseudo_labelled) > 8
    assert (
        compute_average_precision(
            [labels[frame.path] for frame in pseudo_labelled], predictions
        ).mean.ap50
        > 0.7
    )


def test_invalid_arguments_raise_and_write_nothing(tmp_path, scene_data):
    unlabelled = write_tree(tmp_path / "unlabelled", {"a.png": None})
    original_files = read_tree(tmp_path)
    for data, options, error_class, message in [
        (unlabelled, {}, DataError, "has no boxes"),
        (scene_data, {"minutes": 0}, ParameterError, "`minutes` must be"),
        (scene_data, {"mirror": "hook"}, ParameterError, "`mirror` takes auto, all, none or"),
        (scene_data, {"count": 0}, ParameterError, "`count` must be"),
        (scene_data, {"unlabelled": scene_data}, DataError, "has no frames beyond"),
    ]:
        with pytest.raises(error_class, match=message):
            augment(data, tmp_path / "out", **options)
    with pytest.raises(OutputError, match="is not empty"):
        augment(scene_data, unlabelled)
    assert read_tree(tmp_path) == original_files
