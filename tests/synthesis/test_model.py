import io
import shutil
from collections.abc import Sequence

import numpy as np
import pytest
from PIL import Image

from surgsynth import generate, load_model, open_dataset
from surgsynth.core.size import Size
from surgsynth.errors import DataError, ParameterError, StoredFileError
from surgsynth.io.images import read_image
from surgsynth.models.model import read_model
from surgsynth.models.serialization import save_safetensors
from surgsynth.synthesis import copy_filter
from tests.helpers import write_tree, write_untrained_model


def open_png(result):
    return Image.open(io.BytesIO(result._repr_png_()))


@pytest.mark.parametrize("options", [{"count": 3, "seed": 2}, {"seeds": "9,4", "truncation": 0.5}])
def test_generate_returns_the_frames_that_the_command_writes(tmp_path, plain_run, options):
    samples = load_model(plain_run).generate(**options)
    result = generate(plain_run, tmp_path, **options)
    assert isinstance(samples, Sequence)
    assert (len(samples), samples.withheld, samples.checked) == (result.count, 0, True)
    assert [sample.seed for sample in samples] in ([2_000_000, 2_000_001, 2_000_002], [9, 4])
    for sample in samples:
        assert (sample.image.dtype, sample.image.shape) == (np.uint8, (48, 64, 3))
        assert np.array_equal(sample.image, read_image(tmp_path / f"images/{sample.seed:06d}.png"))
        assert sample.boxes_xyxy is sample.class_names is sample.category is None


def test_boxes_are_in_pixels_and_match_the_written_labels(tmp_path):
    model = write_untrained_model(tmp_path / "model", "synthesis", "fast", box_classes=["a", "b"])
    layouts = write_tree(tmp_path / "layouts", {"0.txt": "1 .5 .5 .2 .5", "1.txt": ""})
    generator = load_model(model)
    with_box, empty = generator.generate(layouts=layouts, keep_copies=True)
    assert with_box.boxes_xyxy == pytest.approx(np.array([[16, 8.5, 24, 25.5]]))
    assert (with_box.class_names, empty.class_names, empty.boxes_xyxy.shape) == (["b"], [], (0, 4))
    assert not np.array_equal(open_png(with_box), with_box.image)
    with pytest.raises(ParameterError, match="`layouts` must be a directory path, not list"):
        generator.generate(layouts=[[0, 0, 1, 1]])

    frames = open_dataset(generate(model, tmp_path / "out", count=6, keep_copies=True).out).frames
    for sample, frame in zip(generator.generate(6, keep_copies=True), frames, strict=True):
        expected = np.reshape([box.to_pixels(frame.size) for box in frame.boxes], (-1, 4))
        assert sample.boxes_xyxy == pytest.approx(expected, abs=1e-3)


def test_category_selects_the_class(tmp_path):
    model = write_untrained_model(tmp_path / "model", "synthesis", "ada", classes={"a": 9, "B": 1})
    samples = load_model(model).generate(count=3, category="b", keep_copies=True)
    assert [sample.category for sample in samples] == ["B"] * 3


def test_generate_refuses_without_training_frames(tmp_path, plain_run, scene_data):
    generator = load_model(shutil.copy(plain_run / "model.safetensors", tmp_path))
    assert generator.generate(count=1, real=scene_data).checked
    with pytest.raises(DataError, match=r"56 of the 56 .*`real`.*`keep_copies=True`"):
        generator.generate(count=1)
    assert not generator.generate(count=1, keep_copies=True).checked


def test_reference_frames_are_read_once(tmp_path, plain_run, monkeypatch):
    monkeypatch.chdir(plain_run.parent)
    generator = load_model(plain_run.name)
    monkeypatch.chdir(tmp_path)
    generator.generate(count=1)
    monkeypatch.delattr(copy_filter, "open_dataset")
    monkeypatch.delattr(copy_filter, "compute_descriptors")
    assert generator.generate(count=1, seed=1).checked


def test_results_display_as_png_marked_as_synthetic(tmp_path, caplog):
    model = write_untrained_model(tmp_path / "model", "synthesis", "fast")
    samples = load_model(model).generate(count=5, keep_copies=True)
    assert "without text masking" in caplog.text
    assert np.array_equal(open_png(samples[-1]), samples[4].image)
    assert open_png(samples[0]).text["synthetic"] == open_png(samples).text["synthetic"] == "true"
    assert open_png(samples[1:3]).text["seed"] == "1,2"
    assert open_png(samples[1:3]).size == (82, 34)
    assert samples[:0]._repr_png_() is None
    assert repr(samples) == "GeneratedImages(count=5, withheld=0, checked=False)"
    assert repr(samples[0]).startswith("GeneratedImage(seed=0, size='40x34'")


@pytest.mark.parametrize("method", ["fast", "ada"])
@pytest.mark.parametrize("size", [Size(2, 2), Size(3, 2), Size(40, 4)])
def test_header_with_a_tiny_size_is_reported_as_damaged(tmp_path, method, size):
    model = write_untrained_model(tmp_path / "model", "synthesis", method)
    tensors, header = read_model(model, "synthesis")
    header.spec.size = size
    save_safetensors(model, tensors, header)
    with pytest.raises(StoredFileError, match="weights do not match its config"):
        load_model(model)
