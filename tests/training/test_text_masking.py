import json

import pytest

from surgsynth import SurgsynthError, open_dataset, train_synthesis, train_translation
from surgsynth.core.size import Size
from surgsynth.data.burned_in.masking import load_masked_frames
from surgsynth.data.frame_loader import load_frames
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.metrics.near_duplicates import compute_descriptors
from surgsynth.models.model import read_model_header
from surgsynth.synthesis.copy_filter import ReferenceFrames, create_copy_finder
from tests.captions import count_caption_pixels, render_captioned_frames
from tests.helpers import SMALL_CONFIG, invoke_command, save_frames, write_untrained_model
from tests.video_helpers import encode_video


@pytest.fixture
def data(tmp_path):
    save_frames(tmp_path / "data/train", render_captioned_frames(4, size=30))
    save_frames(tmp_path / "data/val", render_captioned_frames(2, size=30, position=(8, 200)))
    return tmp_path / "data"


@pytest.fixture
def stored_frames(monkeypatch):
    """Every frame that enters a `TensorCache`, which is all that training can read."""
    frames = []
    initialize = TensorCache.__init__

    def record_frames(cache, items, *arguments):
        items = list(items)
        images = (item.numpy() for item in items if not item.is_floating_point())  # not flows
        frames.extend(image for image in images if image.shape[-1] == 3)
        initialize(cache, items, *arguments)

    monkeypatch.setattr(TensorCache, "__init__", record_frames)
    return frames


def train_generator(data, run, steps=1, **options):
    return train_synthesis(
        data, run, size=64, steps=steps, config=SMALL_CONFIG, device="cpu", **options
    )


def test_synthesis_masks_training_and_validation_frames(tmp_path, data, stored_frames, caplog):
    result = train_generator(data, tmp_path / "run")
    assert len(stored_frames) >= 6 and not any(map(count_caption_pixels, stored_frames))
    assert [entry.frame_count for entry in result.masked_text] == [4, 2]
    assert "Masked burned-in text" in caplog.text
    assert read_model_header(result.model).text_masked
    with pytest.raises(SurgsynthError, match="Omit `keep_text`"):
        train_generator(data, tmp_path / "run", steps=2, keep_text=True)
    assert train_generator(data, tmp_path / "run", steps=2).text_masked


def test_unmasked_history_is_never_recorded_as_masked(tmp_path, data, stored_frames):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(SMALL_CONFIG))
    options = "--size", 64, "--steps", 1, "--config", config, "--keep-text"
    invoke_command("train", "synthesis", data, "--out", tmp_path / "run", *options)
    assert all(map(count_caption_pixels, stored_frames[:6]))
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record.pop("text_masked") is False  # the released format has no such key
    (tmp_path / "run/run.json").write_text(json.dumps(record))

    resumed = train_generator(data, tmp_path / "run", steps=2)
    child = train_generator(data, tmp_path / "child", start_from=tmp_path / "run")
    assert resumed.resumed_from == 1
    for result in (resumed, child):
        assert result.masked_text and not result.text_masked
        assert not read_model_header(result.run / "last.safetensors").text_masked


@pytest.mark.parametrize("keep_text", [False, True])
def test_translation_masks_source_and_target(tmp_path, data, stored_frames, keep_text):
    target = tmp_path / "target.mp4"
    encode_video(target, render_captioned_frames(4, size=30, position=(8, 200)))
    config = {"width": 16, "batch": 2, "reviews": 1}
    result = train_translation(
        data, target, tmp_path / "run", size=64, steps=1, config=config, keep_text=keep_text
    )
    assert [count_caption_pixels(frame) > 0 for frame in stored_frames] == 8 * [keep_text]
    assert len(result.masked_text) == (0 if keep_text else 2)
    assert read_model_header(result.model).text_masked != keep_text


@pytest.mark.parametrize("text_masked", [False, True])
def test_copy_check_loads_references_as_training_did(tmp_path, data, text_masked):
    header = read_model_header(
        write_untrained_model(tmp_path / "model.safetensors", "synthesis", "fast")
    )
    header.text_masked = text_masked
    header.spec.size = Size(160, 120)
    frames = open_dataset(data).split("train")
    finder = create_copy_finder(ReferenceFrames(frames, []), header)
    masked, unmasked = (
        finder.find_nearest(compute_descriptors(next(load(frames, header.spec.size)))).distance
        for load in (load_masked_frames, load_frames)
    )
    assert (masked < unmasked) == text_masked
