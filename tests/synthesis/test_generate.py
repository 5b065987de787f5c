import json

import numpy as np
import pytest
import torch
from PIL import Image

from surgsynth import SurgsynthError, generate, load_model, open_dataset
from surgsynth.data.transforms import images_to_tensor
from surgsynth.errors import ParameterError, TrainingError
from surgsynth.io.images import read_image
from surgsynth.models.model import read_model
from surgsynth.models.serialization import save_safetensors
from surgsynth.synthesis.network import GeneratorNetwork
from surgsynth.synthesis.sampler import MAX_ATTEMPTS
from tests.helpers import read_tree, write_tree, write_untrained_model


def generate_images(run, out, **options):
    generate(run, out, **options)
    return np.stack([read_image(frame.path) for frame in open_dataset(out).frames]).astype(int)


def compute_gray_fraction(images):
    """In the procedural scene, only tools and highlights are gray."""
    return (np.ptp(images, axis=-1) < 30).mean()


def test_outputs_are_marked_as_synthetic(tmp_path, conditional_run):
    result = generate(conditional_run, tmp_path, count=3, seed=2, category="With-Tools")
    entries = json.loads((tmp_path / "manifest.json").read_text())["frames"]
    assert [entry["origin"]["seed"] for entry in entries] == [2_000_000, 2_000_001, 2_000_002]
    for entry in entries:
        assert entry["synthetic"] is True
        assert entry["origin"]["model"] == result.model
        with Image.open(tmp_path / entry["file"]) as image:
            assert (image.text["synthetic"], image.text["model"]) == ("true", result.model)
            assert image.text["seed"] == str(entry["origin"]["seed"])
    with Image.open(result.contact_sheet) as image:
        assert image.text["synthetic"] == "true"
    provenance = [(frame.origin.model, frame.category) for frame in open_dataset(tmp_path).frames]
    assert provenance == 3 * [(result.model, "with-tools")]


def test_frame_depends_only_on_its_seed(tmp_path, conditional_run):
    images = generate_images(conditional_run, tmp_path / "all", count=20)
    model = conditional_run / "model.safetensors"
    subset = generate_images(model, tmp_path / "subset", seeds="3, 17-18")
    other_images = generate_images(conditional_run, tmp_path / "other", count=20, seed=1)
    assert np.array_equal(subset, images[[3, 17, 18]])
    assert len(np.unique(np.concatenate([images, other_images]), axis=0)) == 40


def test_samples_match_their_class_and_are_diverse(tmp_path, conditional_run, scene_data):
    with_tools, without_tools = (
        generate_images(conditional_run, tmp_path / name, count=48, category=name)
        for name in ("with-tools", "without-tools")
    )
    real_frames = open_dataset(scene_data).frames
    real = np.stack([read_image(frame.path) for frame in real_frames if frame.boxes])
    assert compute_gray_fraction(with_tools) > 0.15 * compute_gray_fraction(real)
    assert compute_gray_fraction(with_tools) > 2 * compute_gray_fraction(without_tools)
    assert np.abs(with_tools.mean(0) - real.mean(0)).mean() < 12
    assert min(with_tools.std(0).mean(), without_tools.std(0).mean()) > 0.4 * real.std(0).mean()


def test_truncation_reduces_diversity(tmp_path, conditional_run):
    options = {"count": 16, "category": "with-tools"}
    zero, low, full = (
        generate_images(conditional_run, tmp_path / str(value), truncation=value, **options)
        for value in (0, 0.3, 1)
    )
    assert zero.std(0).mean() < low.std(0).mean() < full.std(0).mean()


def test_deleted_frames_are_omitted_from_the_dataset(tmp_path, plain_run):
    generate(plain_run, tmp_path, count=3)
    (tmp_path / "images/000001.png").unlink()
    assert [frame.origin.seed for frame in open_dataset(tmp_path).frames] == [0, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "`count`"),
        ({"count": 10**9}, "`count`"),
        ({"seed": -1}, "`seed`"),
        ({"seeds": "5-2"}, "`seeds` must be integers and ranges"),
        ({"seeds": "0-99999999999"}, "limit"),
        ({"seeds": 3}, "`seeds` must be a sequence"),
        ({"seeds": []}, "at least one"),
        ({"seeds": [-2]}, "at least 0, not -2"),
        ({"seeds": "1", "count": 4}, "omit `count`"),
        ({"truncation": float("nan")}, "`truncation`"),
        ({"category": "knot"}, "no class conditioning"),
        ({"device": "tpu"}, "not available"),
    ],
)
def test_invalid_argument_raises_and_writes_nothing(tmp_path, plain_run, options, message):
    with pytest.raises(SurgsynthError, match=message):
        generate(plain_run, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_unknown_category_error_lists_the_classes(tmp_path, conditional_run):
    with pytest.raises(ParameterError, match="one of with-tools, without-tools, not 'knot'"):
        generate(conditional_run, tmp_path, category="knot")


def test_nonempty_output_directory_is_not_modified(tmp_path, plain_run):
    expected = read_tree(write_tree(tmp_path, {"images/000000.png": None}))
    with pytest.raises(SurgsynthError, match=r"is not empty: it \w+ images"):
        generate(plain_run, tmp_path)
    assert read_tree(tmp_path) == expected


def test_interruption_leaves_no_partial_dataset(tmp_path, plain_run, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("surgsynth.synthesis.generate.write_atomically", raise_interrupt)
        generate(plain_run, tmp_path, count=2)
    assert not list(tmp_path.rglob("*.png"))
    assert generate(plain_run, tmp_path, count=2).count == 2


def inject_copies(monkeypatch, data, is_copy):
    """Make generators return a mirrored training frame for the seeds that `is_copy` selects."""
    image = torch.from_numpy(read_image(open_dataset(data).split("train")[3].path))
    copy = images_to_tensor(image[None], torch.device("cpu")).flip(3)
    generate_batches = GeneratorNetwork.generate_batches

    def generate_with_copies(network, seeds, *arguments):
        frames = (
            frame for batch in generate_batches(network, seeds, *arguments) for frame in batch
        )
        for seed, frame in zip(seeds, frames, strict=True):
            yield copy if is_copy(seed) else frame[None].cpu()

    monkeypatch.setattr(GeneratorNetwork, "generate_batches", generate_with_copies)


def test_near_copies_are_withheld_and_replaced(tmp_path, plain_run, scene_data, monkeypatch):
    inject_copies(monkeypatch, scene_data, lambda seed: seed in (1, 2, 6))
    result = generate(plain_run, tmp_path / "a", count=4)
    assert (result.count, result.withheld, result.checked) == (4, 3, True)
    assert [frame.origin.seed for frame in open_dataset(result.out).frames] == [0, 3, 5, 10]
    samples = load_model(plain_run).generate(count=4)
    assert ([sample.seed for sample in samples], samples.withheld) == ([0, 3, 5, 10], 3)
    assert generate(plain_run, tmp_path / "b", seeds="0-2").count == 1
    unchecked = generate(plain_run, tmp_path / "c", count=4, keep_copies=True)
    assert (unchecked.withheld, unchecked.checked) == (0, False)


def test_replacement_attempts_are_limited(tmp_path, plain_run, scene_data, monkeypatch, caplog):
    inject_copies(monkeypatch, scene_data, lambda seed: seed > 0)
    result = generate(plain_run, tmp_path / "partial", count=2)
    assert (result.count, result.withheld) == (1, MAX_ATTEMPTS)
    assert "Only 1 of 2 frames" in caplog.text
    with pytest.raises(TrainingError, match="All 16 samples were near copies"):
        generate(plain_run, tmp_path / "empty", count=2, seed=1)
    assert not list((tmp_path / "empty").rglob("*.png"))
    with pytest.raises(TrainingError, match="memorized its 56 training frames"):
        load_model(plain_run).generate(seeds=[1])


@pytest.mark.parametrize("keep_copies", [False, True])
def test_outputs_record_whether_the_copy_check_ran(tmp_path, plain_run, keep_copies):
    result = generate(plain_run, tmp_path, count=2, keep_copies=keep_copies)
    assert result.checked is not keep_copies
    assert {frame.origin.copy_checked for frame in open_dataset(tmp_path).frames} == {
        result.checked
    }
    for path in (result.contact_sheet, *tmp_path.glob("images/*")):
        with Image.open(path) as image:
            assert image.text["copy_checked"] == str(result.checked).lower()
            assert ("not checked" in image.text["Description"]) == keep_copies
            assert "not a recording" not in image.text["Description"]


@pytest.mark.parametrize(("text_masked", "step"), [(True, 0), (False, 1000)])
def test_outputs_record_text_masking_and_undertraining(tmp_path, text_masked, step):
    model = write_untrained_model(tmp_path / "model.safetensors", "synthesis", "fast")
    tensors, header = read_model(model, "synthesis")
    save_safetensors(
        model, tensors, header.model_copy(update={"text_masked": text_masked, "step": step})
    )
    result = generate(model, tmp_path / "out", count=1, keep_copies=True)
    manifest = json.loads((result.out / "manifest.json").read_text())
    for name, expected in {"text_masked": text_masked, "undertrained": step == 0}.items():
        assert getattr(result, name) is manifest[name] is expected
        for path in (result.contact_sheet, result.out / "images/000000.png"):
            with Image.open(path) as image:
                assert image.text[name] == str(expected).lower()
    assert ("undertrained" in result.summary()) == (step == 0)
    assert ("without text masking" in result.summary()) != text_masked
