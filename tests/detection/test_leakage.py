import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from surgsynth import (
    DataError,
    augment,
    compare,
    evaluate_detection,
    open_dataset,
    prepare,
    train_detection,
)
from surgsynth.core.size import Size
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.procedural.scene import Scene
from surgsynth.detection.duplicates import compute_signature, find_duplicates, load_signatures
from surgsynth.detection.plan import TrainingFrames
from tests.helpers import read_manifest_entries

TRANSFORMS = {
    "re-encoded": lambda image: image,
    "enlarged": lambda image: image.resize((256, 192)),
    "stretched": lambda image: image.resize((160, 160)),
    "cropped": lambda image: ImageOps.fit(image, (96, 96)),
    "bordered": lambda image: ImageOps.expand(image, (16, 0)),
}


@pytest.fixture(scope="module")
def short_run(tmp_path_factory, boxed_data):
    return train_detection(boxed_data, tmp_path_factory.mktemp("short"), steps=1, size=64).run


def copy_frames(source, split, target, target_split, count, transform=None):
    """Copy labelled frames under new names, as JPEG files if there is a `transform`."""
    for name in ("images", "labels"):
        (target / name / target_split).mkdir(parents=True, exist_ok=True)
    shutil.copy(source / "classes.txt", target)
    for path in sorted((source / "images" / split).iterdir())[:count]:
        stem = f"{target_split}/copy_{path.stem}"
        shutil.copy(source / f"labels/{split}/{path.stem}.txt", target / f"labels/{stem}.txt")
        if transform:
            with Image.open(path) as image:
                transform(image).save(target / f"images/{stem}.jpg", quality=90)
        else:
            shutil.copy(path, target / f"images/{stem}.png")
    return target


@pytest.mark.parametrize("transform", [None, *TRANSFORMS])
def test_copies_of_training_frames_are_not_scored(tmp_path, short_run, boxed_data, transform):
    copy_frames(boxed_data, "train", tmp_path, "test", 6, TRANSFORMS.get(transform))
    with pytest.raises(DataError, match=r"6 of 6 test frames are copies.*`split='train'`"):
        evaluate_detection(short_run, tmp_path)
    copy_frames(boxed_data, "test", tmp_path, "test", 24)
    result = evaluate_detection(short_run / "model.safetensors", tmp_path)
    assert (result.frames, result.leaked_frames) == (24, 6)


def test_prepared_training_frames_are_scored_only_on_request(tmp_path, short_run, boxed_data):
    copies = copy_frames(boxed_data, "train", tmp_path / "copies", "train", 6)
    prepared = prepare(copies, tmp_path / "prepared", size="80x80", keep_all=True).out
    with pytest.raises(DataError, match="are copies of training frames"):
        evaluate_detection(short_run, prepared)
    result = evaluate_detection(short_run, copies, split="train")
    assert (result.frames, result.leaked_frames, result.undertrained) == (6, 0, True)


def test_standalone_model_file_warns_about_missing_training_frames(tmp_path, short_run, boxed_data):
    model = shutil.copy(short_run / "model.safetensors", tmp_path)
    data = copy_frames(boxed_data, "test", tmp_path / "data", "test", 4)
    copy_frames(boxed_data, "train", data, "test", 2)
    result = evaluate_detection(model, data)
    assert result.leaked_frames == 2
    assert "62 of the model's training frames were not found" in result.notes[-1]

    data = shutil.copytree(boxed_data, tmp_path / "moved")
    copy_frames(boxed_data, "train", data, "test", 3, TRANSFORMS["enlarged"])
    result = evaluate_detection(model, data)
    assert result.leaked_frames == 3
    assert "not found" not in result.notes[-1]


def test_frames_of_a_fixed_rig_are_distinct_if_a_thin_instrument_moved():
    background = Scene(0, Size(512, 384)).render_frame(0).left

    def render_signature(tip_x):
        image = Image.fromarray(background)
        ImageDraw.Draw(image).line([(0, 0), (tip_x, 200)], "silver", 3)
        return compute_signature(np.array(image))

    queries = [render_signature(tip_x) for tip_x in (250, 256, 300)]
    assert find_duplicates(queries, [render_signature(250)]) == [True, False, False]


def test_large_jpeg_copies_are_matched_from_a_reduced_decode(tmp_path):
    images = [Image.fromarray(Scene(0, Size(701, 523)).render_frame(time).left) for time in (0, 1)]
    images[0].save(tmp_path / "a_reference.png")
    images[0].save(tmp_path / "b_copy.jpg", quality=90)
    ImageOps.expand(images[0], (61, 0)).save(tmp_path / "c_bordered.jpg", quality=90)
    images[1].save(tmp_path / "d_distinct.jpg", quality=90)
    reference, *queries = load_signatures(open_dataset(tmp_path).frames)
    assert all(query.reduced_file for query in queries)
    assert queries[1].content_window == pytest.approx((61, 0, 701, 523), abs=3)
    assert find_duplicates(queries, [reference]) == [True, True, False]


@pytest.mark.parametrize(("split", "transform"), [("test", None), ("val", "enlarged")])
def test_training_excludes_synthetic_copies(tmp_path, boxed_data, split, transform):
    synthetic = tmp_path / "synthetic"
    copy_frames(boxed_data, split, synthetic, "train", 5, TRANSFORMS.get(transform))
    with pytest.raises(DataError, match="made from 5 validation or test frames"):
        train_detection(boxed_data, tmp_path / "run", synthetic=synthetic, steps=1)
    assert not (tmp_path / "run").exists()
    copy_frames(boxed_data, "train", synthetic, "train", 3)
    frames = TrainingFrames.from_datasets(open_dataset(boxed_data), open_dataset(synthetic))
    assert len(frames.synthetic) == 3
    assert frames.warnings[0].startswith(
        "5 of 8 synthetic frames were made from validation or test"
    )


def test_resaved_test_frames_in_a_synthetic_set_are_never_scored(tmp_path, boxed_data):
    synthetic = tmp_path / "synthetic"
    copy_frames(boxed_data, "test", synthetic, "train", 24, TRANSFORMS["enlarged"])
    with pytest.raises(DataError, match=r"no boxes left to score.*test frames are copies"):
        compare(boxed_data, synthetic, tmp_path / "comparison", steps=1)
    train_detection(boxed_data, tmp_path / "run", synthetic=synthetic, steps=1, size=64)
    with pytest.raises(DataError, match=r"no boxes left to score.*test frames are copies"):
        evaluate_detection(tmp_path / "run", boxed_data)


def test_only_composites_of_a_frame_that_was_later_held_out_are_excluded(tmp_path, scene_data):
    synthetic = augment(scene_data, tmp_path / "augmented", minutes=0.01).synthetic
    sources = [entry["made_from"] for entry in read_manifest_entries(synthetic)]
    data = shutil.copytree(scene_data, tmp_path / "data")
    for path in sorted(data.glob("images/train/*"))[:10]:
        path.rename(data / "images/test" / path.name)
    held_out = set(compute_content_digests(open_dataset(data).split("test")))
    frames = TrainingFrames.from_datasets(open_dataset(data), open_dataset(synthetic))
    assert 0 < len(frames.synthetic) == sum(map(held_out.isdisjoint, sources)) < 32


def test_validation_skips_model_labelled_frames_and_copies(tmp_path, scene_data):
    data = shutil.copytree(scene_data, tmp_path / "data")
    dataset = open_dataset(copy_frames(scene_data, "train", data, "val", 2))
    predicted = dataset.split("val")[:3]
    frames = [replace(frame, model_labelled=frame in predicted) for frame in dataset.frames]
    validation = TrainingFrames.from_datasets(replace(dataset, frames=tuple(frames))).validation
    assert validation.frames == dataset.split("val")[3:8]
    assert (validation.model_labelled_count, validation.leaked_count) == (3, 2)


def test_held_out_class_without_training_boxes_is_reported(tmp_path, scene_data, caplog):
    data = shutil.copytree(scene_data, tmp_path / "data")
    for path in data.glob("labels/train/0*.txt"):
        path.write_text("0 .5 .5 .2 .2")
    train_detection(data, tmp_path / "run", steps=1)
    expected = "no real training box: right_tip."
    assert expected in caplog.text
    assert evaluate_detection(tmp_path / "run", data).notes[-1].endswith(expected)
