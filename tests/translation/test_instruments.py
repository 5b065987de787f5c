"""Instruments keep their pixels: their discovery, the user's masks and boxes, and the matte."""

import cv2
import numpy as np
import pytest
from PIL import Image

import surgsynth
from surgsynth import DataError, OutputError, ParameterError
from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import Scene
from surgsynth.data.sources import StereoOptions, find_sources
from surgsynth.io.images import read_image
from surgsynth.translation.methods.residual_unet import method
from surgsynth.translation.user_masks import find_mask_files, iter_masked_frames
from tests.helpers import find_steel, invoke_command, save_frames, write_tree

SIZE = Size(96, 64)
OPTIONS = {"steps": 1, "config": {"width": 16, "batch": 2}}


@pytest.fixture
def trimaps(monkeypatch):
    """The labelled frames that the matte network trains on."""
    frames = []
    sampler_class = method.MatteSampler
    monkeypatch.setattr(
        method, "MatteSampler", lambda items: frames.extend(items) or sampler_class(items)
    )
    return frames


def render_phantom(seed, seconds, size=SIZE):
    return Scene(seed, size).render_frame(seconds, "phantom").left


@pytest.mark.parametrize(("size", "max_ratio"), [(SIZE, 0.2), (Size(384, 256), 0.35)])
def test_instruments_keep_their_pixels_and_the_surface_changes(translator_run, size, max_ratio):
    translator = surgsynth.load_model(translator_run)
    images = np.array([render_phantom(9, seconds, size) for seconds in range(4)])
    changes = np.abs(np.array(list(map(translator.translate, images)), int) - images).mean(3)
    is_steel = np.array(list(map(find_steel, images))) > 0
    assert is_steel.mean() > 0.01
    assert changes[is_steel].mean() < max_ratio * changes[~is_steel].mean()


def test_matte_keeps_a_suture_of_an_unseen_color_and_agrees_between_views(translator_run):
    translator = surgsynth.load_model(translator_run)
    image = render_phantom(9, 2)
    suture = cv2.line(np.zeros(image.shape[:2], np.uint8), (10, 8), (80, 14), [1]) > 0
    image[suture] = 30, 60, 170
    matte = translator.predict_matte(image) / 255
    assert matte[suture].mean() > 0.7
    assert matte[~suture & (find_steel(image) == 0)].mean() < 0.1
    shifted_matte = translator.predict_matte(np.roll(image, 5, 1)) / 255
    assert np.abs(shifted_matte[:, 13:-8] - matte[:, 8:-13]).mean() < 0.25 * matte.mean()


def test_preview_shows_inputs_outputs_and_mattes(translator_run):
    preview = read_image(next((translator_run / "previews").iterdir()))
    assert preview.shape[0] // SIZE.height == 3


def test_source_without_instruments_gets_a_warning(tmp_path, footage, caplog):
    frames = [np.full((64, 96, 3), (230, 150 + index, 140)) for index in range(4)]
    source = save_frames(tmp_path / "source", frames)
    surgsynth.train_translation(source, footage.surgery, tmp_path / "run", **OPTIONS)
    assert "No instrument was found" in caplog.text


def test_mask_overrides_discovery_and_is_required_to_resume(tmp_path, footage, trimaps):
    mask = np.zeros((64, 96), np.uint8)
    mask[:12, :30] = 1
    (tmp_path / "masks").mkdir()
    Image.fromarray(mask).save(tmp_path / "masks/CLIP_3.PNG")
    domains = footage.clip, footage.surgery
    options = "--masks", tmp_path / "masks", "--steps=1", "--out", tmp_path / "run"
    result = invoke_command("train", "translation", *domains, *options)
    assert result.exit_code == 0, result.stderr
    image, trimap = trimaps[0]
    assert np.abs(image.astype(int) - render_phantom(9, 2 + footage.times[3])).mean() < 3
    assert trimap.instrument[:12, :30].all()
    assert not trimap.instrument[:12, 30:].any()
    with pytest.raises(OutputError, match="it has 1 mask frames, not 0"):
        surgsynth.train_translation(*domains, tmp_path / "run", steps=2)
    with pytest.raises(ParameterError, match="`masks` needs a matte"):
        surgsynth.train_translation(
            *domains, tmp_path / "other", method="cyclegan", masks=tmp_path / "masks"
        )


def test_boxes_of_a_labelled_source_give_masks(tmp_path, footage, trimaps):
    frames = [Scene(9, Size(256, 192)).render_frame(seconds, "phantom") for seconds in (2, 3)]
    source = save_frames(tmp_path / "source", [frame.left for frame in frames])
    _, x1, y1, x2, y2 = frames[0].boxes[0]
    label = f"0 {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}"
    write_tree(source, {"000.txt": label, "classes.txt": "tip"})
    surgsynth.train_translation(source, footage.surgery, tmp_path / "run", **OPTIONS)
    assert len(trimaps) == 2  # one from boxes, and one discovered
    image, trimap = trimaps[0]
    is_left_tool = (find_steel(image) > 0) & (np.arange(256) < 128)
    assert trimap.instrument[is_left_tool].mean() > 0.6


@pytest.mark.parametrize(
    ("mode", "background", "foreground"),
    [
        ("L", 0, 255),
        ("1", 0, 1),
        ("P", 0, 2),
        ("I;16", 0, 1),
        ("RGB", (0, 0, 0), (0, 128, 0)),
        ("RGBA", (0, 0, 0, 255), (255, 255, 255, 255)),
        ("RGBA", (255, 255, 255, 0), (0, 0, 0, 255)),
    ],
)
def test_every_mask_encoding_gives_the_same_mask(tmp_path, mode, background, foreground):
    write_tree(tmp_path, {"frames/a.jpg": None, "masks/notes.txt": ""})
    mask = Image.new(mode, (80, 40), background)
    mask.paste(Image.new(mode, (20, 40), foreground))
    mask.putpalette(range(9)) if mode == "P" else None
    mask.save(tmp_path / "masks/a.png")
    sources = find_sources([tmp_path / "frames"], StereoOptions()).sources
    [(_, actual)] = iter_masked_frames(sources, find_mask_files(tmp_path / "masks", sources), 9)
    assert actual.tolist() == 20 * [10 * [1] + 30 * [0]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("clip_1.txt", "directory of PNG files"),
        ("other_1.png", "No mask in .* matches an input"),
        ("clip_99.png", "too few frames"),
        ("clip_1.png", "is 40x20, but the left view of its frame is 96x64"),
    ],
)
def test_unusable_masks_raise_with_the_cause(tmp_path, footage, name, message):
    masks = write_tree(tmp_path / "masks", {name: None if name.endswith("png") else ""})
    with pytest.raises(DataError, match=message):
        surgsynth.train_translation(
            footage.clip, footage.surgery, tmp_path / "run", masks=masks, **OPTIONS
        )
