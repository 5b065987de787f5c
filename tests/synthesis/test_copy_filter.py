import shutil

import pytest
from PIL import Image

from surgsynth import generate, open_dataset
from surgsynth.core.size import Size
from surgsynth.data import digests, frame_loader
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.procedural.dataset import write_scene_dataset
from surgsynth.errors import DataError
from surgsynth.models.model import read_model
from surgsynth.models.run_directory import RunRecord
from surgsynth.models.serialization import save_safetensors
from surgsynth.synthesis import copy_filter
from tests.helpers import write_image, write_untrained_model


@pytest.fixture
def dataset(tmp_path):
    write_scene_dataset(tmp_path / "dataset", Size(64, 48), {"train": 6, "val": 3, "test": 3})
    return tmp_path / "dataset"


@pytest.fixture
def run(tmp_path, dataset):
    return write_run(tmp_path / "run", [dataset])


def write_run(run_directory, sources, **spec_fields):
    """Write an untrained model that records the training splits of `sources`."""
    run_directory.mkdir()
    model = write_untrained_model(
        run_directory / "model.safetensors", "synthesis", "fast", **spec_fields
    )
    tensors, header = read_model(model, "synthesis")
    training_digests = compute_content_digests(
        [frame for path in sources for frame in open_dataset(path).split("train")]
    )
    save_safetensors(
        model, tensors, header.model_copy(update={"training_digests": training_digests})
    )
    record = RunRecord(spec=header.spec, data={}, sources=list(map(str, sources)))
    (run_directory / "run.json").write_bytes(record.encode())
    return run_directory


def assert_generate_refuses(run, output_directory, message, **options):
    with pytest.raises(DataError, match=f"{message}.*`keep_copies=True`"):
        generate(run, output_directory, count=1, **options)
    assert not output_directory.exists()


def test_model_file_alone_requires_real_or_keep_copies(tmp_path, run, dataset):
    model = shutil.copy(run / "model.safetensors", tmp_path)
    assert_generate_refuses(model, tmp_path / "a", "6 of the 6 training frames.*`real`")
    assert_generate_refuses(model, tmp_path / "a", "6 of the 6", real=dataset / "images/val")
    assert generate(model, tmp_path / "b", count=1, real=dataset).checked
    assert not generate(model, tmp_path / "c", count=1, keep_copies=True).checked


def test_model_without_training_digests_is_refused(tmp_path, dataset):
    model = write_untrained_model(tmp_path / "model.safetensors", "synthesis", "fast")
    assert_generate_refuses(model, tmp_path / "out", "does not record", real=dataset)


def test_moved_and_renamed_frames_are_found_through_real(tmp_path, run, dataset):
    moved = dataset.rename(tmp_path / "moved")
    assert_generate_refuses(run, tmp_path / "out", "does not exist")
    (moved / "images/train/0000.png").rename(moved / "images/test/renamed.png")
    assert generate(run, tmp_path / "out", count=1, real=moved).checked


def test_one_replaced_training_frame_is_refused(tmp_path, run, dataset):
    write_image(dataset / "images/train/0000.png", (64, 48))
    assert_generate_refuses(run, tmp_path / "out", "1 of the 6", real=dataset)


def test_resaved_frames_are_accepted_only_if_lossless(tmp_path, run, dataset):
    for suffix in (".tif", ".jpg"):
        directory = tmp_path / suffix[1:]
        directory.mkdir()
        for path in dataset.glob("images/train/*"):
            with Image.open(path) as image:
                image.save(directory / path.with_suffix(suffix).name)
    shutil.rmtree(dataset)
    assert_generate_refuses(run, tmp_path / "out", "6 of the 6", real=tmp_path / "jpg")
    assert generate(run, tmp_path / "out", count=1, real=tmp_path / "tif").checked


def test_parent_frames_are_required_and_real_adds_to_recorded_sources(tmp_path, dataset):
    parent_data = write_image(tmp_path / "parent/0.png", (64, 48)).parent
    run = write_run(tmp_path / "run", [dataset, parent_data], parent="digest")
    moved = parent_data.rename(tmp_path / "moved")
    assert_generate_refuses(run, tmp_path / "out", "1 of the 7.*fine-tuned")
    assert generate(run, tmp_path / "out", count=1, real=moved).checked


def test_test_split_is_neither_decoded_nor_hashed(tmp_path, run, monkeypatch):
    splits_read = set()

    def record_calls(module, name):
        function = getattr(module, name)

        def record_split(path):
            splits_read.add(path.parent.name)
            return function(path)

        monkeypatch.setattr(module, name, record_split)

    record_calls(frame_loader, "read_image")
    record_calls(copy_filter, "read_image")
    record_calls(digests, "compute_file_digest")
    generate(run, tmp_path / "out", count=1)
    assert splits_read == {"train", "val"}
