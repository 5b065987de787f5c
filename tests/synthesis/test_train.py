import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from surgsynth import SurgsynthError, generate, open_dataset, train_synthesis
from surgsynth.core.size import Size
from surgsynth.core.types import Box, Frame
from surgsynth.synthesis.conditioning import assign_classes, count_classes
from surgsynth.synthesis.methods.stylegan.method import StyleGanMethod
from surgsynth.synthesis.train import get_default_minutes
from tests.helpers import SMALL_CONFIG, have_equal_tensors, read_tree, write_image

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True)


def test_held_out_frames_do_not_affect_the_weights(tmp_path, scene_data):
    data = shutil.copytree(scene_data, tmp_path / "data")
    for path in [*data.glob("images/test/*"), *data.glob("images/val/*")]:
        write_image(path, (200, 30))
    for name, source in {"same": scene_data, "changed": data}.items():
        train_synthesis(source, tmp_path / name, steps=3, config=SMALL_CONFIG, device="cpu")
    assert have_equal_tensors(
        tmp_path / "same/last.safetensors", tmp_path / "changed/last.safetensors"
    )


@pytest.mark.parametrize(
    ("size", "expected"), [(None, (90, 60)), ("50x130", (50, 130)), (600, (600, 400))]
)
def test_mixed_frame_sizes_are_resized_to_the_requested_size(tmp_path, size, expected):
    for seed, frame_size in enumerate([(90, 60), (90, 60), (180, 120), (31, 77), (300, 100)]):
        write_image(tmp_path / f"data/{seed}.png", frame_size, seed)
    train_synthesis(tmp_path / "data", tmp_path / "run", size=size, steps=1, config=SMALL_CONFIG)
    generate(tmp_path / "run", tmp_path / "generated", count=1)
    assert open_dataset(tmp_path / "generated").frames[0].size == expected


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("device", ["cpu", *([ACCELERATOR.type] if ACCELERATOR else [])])
def test_each_device_and_precision_trains_and_resumes(tmp_path, scene_data, device, precision):
    options = {"config": SMALL_CONFIG | {"precision": precision}, "device": device, "size": "64x16"}
    train_synthesis(scene_data, tmp_path, steps=1, **options)
    result = train_synthesis(scene_data, tmp_path, steps=3, **options)
    assert (result.resumed_from, result.steps) == (1, 3)
    weights = load_file(tmp_path / "last.safetensors")
    assert weights["decoder.out.weight"].abs().max() > 0
    for tensor in weights.values():
        assert tensor.dtype == torch.float32
        assert tensor.isfinite().all()


def test_denoiser_stops_training_after_its_passes(tmp_path, scene_data):
    def train_and_read_weights(steps):  # one epoch of 56 frames is 14 steps of 4
        train_synthesis(scene_data, tmp_path, steps=steps, config=SMALL_CONFIG | {"passes": 1})
        state = load_file(tmp_path / "checkpoint.safetensors")
        return state["network.denoiser.stem.weight"].clone(), state[
            "network.decoder.out.weight"
        ].clone()

    denoiser_weight, decoder_weight = train_and_read_weights(14)
    later_denoiser_weight, later_decoder_weight = train_and_read_weights(17)
    assert later_denoiser_weight.equal(denoiser_weight)
    assert not later_decoder_weight.equal(decoder_weight)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"size": 32}, "it has size 64x48, not 32x24"),
        ({"seed": 5}, "it has seed 0, not 5"),
        ({"condition": "class"}, "it has classes none"),
        ({"config": {"width": 32}}, "it has width 16, not 32"),
    ],
)
def test_conflicting_arguments_do_not_modify_a_run(plain_run, scene_data, overrides, message):
    expected = read_tree(plain_run)
    with pytest.raises(SurgsynthError, match=message):
        train_synthesis(scene_data, plain_run, steps=9, **overrides)
    assert read_tree(plain_run) == expected


def test_run_resumes_with_moved_data_but_not_changed_data(tmp_path, plain_run, scene_data):
    data = shutil.copytree(scene_data, tmp_path / "data")
    assert train_synthesis(data, plain_run, steps=3).resumed_from == 3
    write_image(data / "images/train/0000.png", (64, 48))
    with pytest.raises(SurgsynthError, match="1 of its 56 training frames changed"):
        train_synthesis(data, plain_run, steps=3)


def test_outputs_inside_the_data_directory_are_not_training_frames(tmp_path, scene_data):
    data = shutil.copytree(scene_data / "images/val", tmp_path / "frames")
    train_synthesis(data, data / "run", steps=1, config=SMALL_CONFIG)
    generate(data / "run", data / "generated", count=2)
    assert len(open_dataset(data).frames) == 8


def test_truncated_frame_raises_and_the_run_directory_stays_usable(tmp_path, scene_data):
    data = shutil.copytree(scene_data / "images/val", tmp_path / "frames")
    truncated = min(data.iterdir())
    truncated.write_bytes(truncated.read_bytes()[:500])
    with pytest.raises(SurgsynthError, match=truncated.name):
        train_synthesis(data, tmp_path / "run", steps=1, config=SMALL_CONFIG)
    truncated.unlink()
    assert train_synthesis(data, tmp_path / "run", steps=1, config=SMALL_CONFIG).steps == 1


def test_log_has_a_column_for_each_loss_term(plain_run):
    columns = (plain_run / "log.csv").read_text().splitlines()[0].split(",")
    assert {column for column in columns if " loss/" in column} == {
        *("denoiser loss/final", "denoiser loss/early"),
        *("decoder loss/color", "decoder loss/feature", "decoder loss/adversarial"),
    }


def test_model_file_contains_no_data_path(plain_run, scene_data):
    assert scene_data.name.encode() not in (plain_run / "model.safetensors").read_bytes()


def test_classes_come_from_subdirectories_unless_those_are_recordings():
    empty = Frame(Path("a.png"), Size(8, 8), category="a", boxes=())
    with_box = replace(empty, category="b", boxes=(Box("tip", 0, 0, 1, 1),))
    train = [empty, with_box, with_box, replace(with_box, boxes=None)]
    assert count_classes(assign_classes(train, [with_box])[0]) == {"a": 1, "b": 3}
    other_video = replace(with_box, category="c")
    assert count_classes(assign_classes(train, [other_video])[0]) == {
        "with-tools": 2,
        "without-tools": 1,
    }
    with pytest.raises(SurgsynthError, match="at least two classes"):
        assign_classes([with_box, with_box], [])
    with pytest.raises(SurgsynthError, match="not in a class subdirectory"):
        assign_classes([*train, replace(with_box, category=None)], [])


def test_default_budget_is_shorter_on_faster_devices():
    cuda, mps, cpu = (
        get_default_minutes(Size(256, 144), torch.device(name)) for name in ("cuda", "mps", "cpu")
    )
    assert cuda < mps < cpu


def test_test_split_is_never_decoded(tmp_path):
    for index, split in enumerate(["train"] * 4 + ["val", "test"]):
        path = write_image(tmp_path / f"data/{split}/{index}.png", seed=index)
    path.write_bytes(path.read_bytes()[:100])  # the header is intact, and the pixels are not
    assert len(open_dataset(tmp_path / "data").split("test")) == 1
    result = train_synthesis(tmp_path / "data", tmp_path / "run", steps=1, config=SMALL_CONFIG)
    assert result.steps == 1


def test_at_once_setting_limits_the_micro_batch_size(tmp_path, monkeypatch):
    micro_batch_sizes = []
    initialize = StyleGanMethod.__init__

    def record_micro_batch_size(method, *arguments):
        initialize(method, *arguments)
        micro_batch_sizes.append(method.micro_batch_size)

    monkeypatch.setattr(StyleGanMethod, "__init__", record_micro_batch_size)
    for index in range(4):
        write_image(tmp_path / f"data/{index}.png", (32, 32), index)
    config = {"width": 8, "batch": 8, "at_once": 4}
    train_synthesis(tmp_path / "data", tmp_path / "run", method="ada", steps=1, config=config)
    assert micro_batch_sizes == [4]
