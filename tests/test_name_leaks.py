"""No output that may leave the lab contains the name of an input file or directory."""

import base64
import dataclasses
import json
import re

import pytest
from PIL import Image

import surgsynth
from surgsynth.core.size import Size
from surgsynth.core.stereo import View
from surgsynth.data.procedural.scene import Scene
from surgsynth.io.video.writer import write_video
from tests.helpers import SMALL_CONFIG, read_tree, write_tree, write_untrained_model

PATIENT_NAME = "Quillfeather"
SIZE = Size(64, 48)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The inputs. Every directory and file name contains the patient's name."""
    root = tmp_path_factory.mktemp(PATIENT_NAME)
    for index, split in enumerate(6 * ["train"] + 2 * ["val", "test"]):
        stem = f"{split}/{PATIENT_NAME}-{index % 2}/{PATIENT_NAME}-{index}"
        path = root / f"{PATIENT_NAME}-data/images/{stem}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(Scene(index, SIZE).render_frame(index).left).save(path)
        write_tree(root, {f"{PATIENT_NAME}-data/labels/{stem}.txt": "0 0.5 0.5 0.2 0.2\n"})
    write_tree(root, {f"{PATIENT_NAME}-data/classes.txt": "tip\n"})
    frames = [
        (index / 25, [View(Scene(0, SIZE).render_frame(index / 25).left)]) for index in range(4)
    ]
    write_video(root / f"{PATIENT_NAME}.mp4", frames, is_output=False)
    return root


@pytest.fixture(scope="module")
def dataset(root):
    return root / f"{PATIENT_NAME}-data"


@pytest.fixture(scope="module")
def generator_run(root, dataset):
    run = root / f"{PATIENT_NAME}-generator"
    surgsynth.train_synthesis(dataset, run, condition="boxes", steps=1, config=SMALL_CONFIG)
    return run


@pytest.fixture(scope="module")
def translator(root):
    return write_untrained_model(root / f"{PATIENT_NAME}.safetensors", "translation", "cyclegan")


def assert_no_name_in_files(path):
    """Search every byte, including the images that a report embeds."""
    files = read_tree(path) if path.is_dir() else {path: path.read_bytes()}
    assert files
    for file, content in files.items():
        embedded = map(base64.b64decode, re.findall(rb'base64,([^"]+)"', content))
        for data in (content, *embedded):
            assert PATIENT_NAME.lower().encode() not in data.lower(), file


def serialize_result(result):
    return json.dumps(dataclasses.asdict(result), default=str)


def test_generated_dataset_omits_input_names(tmp_path, generator_run, dataset):
    surgsynth.generate(generator_run, tmp_path, count=2, real=dataset, layouts=dataset)
    assert_no_name_in_files(tmp_path)
    assert not list(tmp_path.rglob(f"*{PATIENT_NAME}*"))


def test_generator_model_file_omits_input_names(generator_run):
    assert_no_name_in_files(generator_run / "model.safetensors")


def test_translator_model_file_omits_input_names(root, dataset):
    run = root / f"{PATIENT_NAME}-translator"
    config = {"width": 4, "blocks": 1}
    video = root / f"{PATIENT_NAME}.mp4"
    surgsynth.train_translation(video, dataset, run, method="cyclegan", steps=1, config=config)
    assert_no_name_in_files(run / "model.safetensors")


def test_onnx_file_omits_input_names(root, translator):
    assert_no_name_in_files(surgsynth.export(translator, root / f"{PATIENT_NAME}.onnx").out)


def test_image_evaluation_omits_input_names(tmp_path, dataset):
    """The result may repeat the paths of the synthetic sets, which the caller passed."""
    synthetic_sets = sorted((dataset / "images/train").iterdir())
    result = surgsynth.evaluate_images(dataset, synthetic_sets, out=tmp_path)
    assert len(result.near_copies) == 6
    assert_no_name_in_files(tmp_path)
    serialized = serialize_result(result)
    for path in (*result.near_copies, *synthetic_sets):
        serialized = serialized.replace(json.dumps(str(path)), "")
    assert PATIENT_NAME not in serialized


def test_translation_evaluation_omits_input_names(tmp_path, root, translator, dataset, caplog):
    inputs = write_tree(
        root / f"{PATIENT_NAME}-inputs",
        {
            f"{PATIENT_NAME}.png": None,
            f"{PATIENT_NAME}-output/checkpoint.safetensors": "",
            f"{PATIENT_NAME}-output/0.png": None,
        },
    )
    video = root / f"{PATIENT_NAME}.mp4"
    result = surgsynth.evaluate_translation(
        translator, [inputs, video], real=dataset, frames=2, out=tmp_path
    )
    assert f"{PATIENT_NAME}-output" in caplog.text
    assert_no_name_in_files(tmp_path)
    assert PATIENT_NAME not in serialize_result(result)


def test_translated_file_contents_omit_input_names(tmp_path, root, translator, dataset):
    """Only the contents are checked: the files are named after their inputs, as documented."""
    surgsynth.translate(translator, [dataset, root / f"{PATIENT_NAME}.mp4"], tmp_path)
    assert {".png", ".mp4"} <= {path.suffix for path in read_tree(tmp_path)}
    assert_no_name_in_files(tmp_path)
