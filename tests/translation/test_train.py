import csv
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file

import surgsynth
from surgsynth import ParameterError, SurgsynthError
from surgsynth.core.color import ColorStatistics
from surgsynth.core.size import Size
from surgsynth.core.stereo import SIDE_BY_SIDE, parse_stereo_layout
from surgsynth.data.procedural.scene import Scene
from surgsynth.data.sources import StereoOptions
from surgsynth.io.images import read_image
from surgsynth.translation.data import resolve_target_stereo
from tests.helpers import have_equal_tensors, invoke_command, read_tree, save_frames

TINY_CONFIG = {"width": 16, "batch": 2, "reviews": 1}


def test_fast_maps_held_out_phantom_colors_to_the_target(translator_run, footage):
    phantoms = [
        Scene(9, Size(96, 64)).render_frame(seconds, "phantom").left for seconds in range(4)
    ]
    translator = surgsynth.load_model(translator_run)
    target_mean = ColorStatistics.from_images(map(read_image, footage.surgery.iterdir())).mean

    def compute_distance(images):
        return np.linalg.norm(ColorStatistics.from_images(images).mean - target_mean)

    assert compute_distance(map(translator.translate, phantoms)) < 0.35 * compute_distance(phantoms)


def test_gpu_and_cpu_resizing_paths_agree(translator_run):
    frame = Scene(9, Size(300, 200)).render_frame(2, "phantom")
    views = [frame.left, frame.right]
    translator = surgsynth.load_model(translator_run)
    expected = np.array(translator.translate_pair(*views), float)
    translator._resizes_on_device = not translator._resizes_on_device
    assert np.abs(translator.translate_pair(*views) - expected).mean() < 1
    assert np.abs(views - expected).mean() > 5


def test_log_has_a_column_for_each_loss_term(translator_run):
    with (translator_run / "log.csv").open() as file:
        columns = next(csv.reader(file))
    for term in ("adversarial", "feature", "color", "wasserstein", "structure", "consistency"):
        assert any("translator" in column and term in column for column in columns)


def test_training_is_deterministic_and_resume_rejects_swapped_views(tmp_path, footage):
    def train(name, **options):
        options |= {"steps": 4, "config": TINY_CONFIG, "device": "cpu"}
        return surgsynth.train_translation(
            footage.clip, footage.surgery, tmp_path / name, **options
        )

    assert have_equal_tensors(train("a").model, train("b").model)
    assert train("a").resumed_from == 4
    with pytest.raises(SurgsynthError, match="source frames"):
        train("a", swap_eyes=True)


def test_fine_tuning_starts_from_the_parent_and_does_not_modify_it(
    tmp_path, translator_run, footage
):
    parent_files = read_tree(translator_run)
    domains = [footage.clip, footage.surgery]
    options = ["--from", translator_run, "--steps=1", "--out", tmp_path / "a"]
    result = invoke_command("train", "translation", *domains, footage.pairs, *options)
    assert "12 stereo pairs and 24 mono frames" in result.stderr
    parent = load_file(translator_run / "model.safetensors")
    child = load_file(tmp_path / "a/model.safetensors")
    names = [name for name in parent if name.endswith("weight")]
    assert max((parent[name] - child[name]).abs().max() for name in names) < 0.01
    assert read_tree(translator_run) == parent_files
    for message, options in [
        ("`method='fast'`", {"method": "cyclegan"}),
        ("shape", {"config": {"width": 32}}),
    ]:
        with pytest.raises(SurgsynthError, match=message):
            surgsynth.train_translation(
                *domains, tmp_path / "b", start_from=translator_run, steps=1, **options
            )


def test_target_inherits_the_source_layout_only_at_equal_frame_size(tmp_path, footage):
    same_size = [save_frames(tmp_path / "target", 2 * [np.zeros((64, 192, 3))])]
    full = StereoOptions(SIDE_BY_SIDE)
    half = StereoOptions(parse_stereo_layout("half-side-by-side"))
    assert resolve_target_stereo(None, footage.clip, same_size, full) == full
    assert resolve_target_stereo(None, footage.clip, [footage.surgery], full) == StereoOptions()
    assert resolve_target_stereo("mono", footage.clip, same_size, half).layout.name == "mono"
    with pytest.raises(ParameterError, match="Give `target_stereo='mono'` or"):
        resolve_target_stereo(None, footage.clip, same_size, half)


def test_fast_trains_in_bfloat16_at_the_minimum_size(tmp_path, footage):
    config = TINY_CONFIG | {"precision": "bfloat16"}
    result = surgsynth.train_translation(
        footage.clip, footage.surgery, tmp_path, size=48, steps=3, config=config
    )
    assert (result.steps, result.rollbacks) == (3, 0)


def test_only_the_train_split_is_loaded(tmp_path, scene_data, footage, caplog):
    surgsynth.train_translation(footage.pairs, scene_data, tmp_path, steps=1, config=TINY_CONFIG)
    assert f"{scene_data}: 56 mono frames" in caplog.text


def test_invalid_arguments_raise_with_the_cause(tmp_path, footage):
    (tmp_path / "empty").mkdir()
    (shutil.copytree(footage.surgery, tmp_path / "damaged") / "000.png").write_text("?")
    for message, target, options in [
        ("no footage", tmp_path / "empty", {}),
        ("000.png is not a readable image", tmp_path / "damaged", {}),
        ("has one frame", footage.surgery / "000.png", {}),
        ("both `mono_source` and `mono_target`", footage.surgery, {"mono_source": footage.pairs}),
        ("at least 32 pixels", footage.surgery, {"method": "cyclegan", "size": 32}),
    ]:
        with pytest.raises(SurgsynthError, match=message):
            surgsynth.train_translation(footage.pairs, target, tmp_path / "run", steps=1, **options)
