import numpy as np
import pytest
from PIL import Image, ImageDraw

from surgsynth import open_dataset
from surgsynth.data.burned_in.masking import (
    MaskLog,
    find_text_regions,
    load_masked_frames,
    mask_regions,
)
from tests.captions import count_caption_pixels, draw_caption, render_captioned_frames, render_frame
from tests.helpers import save_frames


def mask_frames(images):
    return [mask_regions(*result) for result in find_text_regions(images, lambda image: [image])]


def count_masked_frames(images):
    return sum(bool(regions) for _, regions in find_text_regions(images, lambda image: [image]))


@pytest.mark.parametrize("frame_count", [1, 2, 12])
@pytest.mark.parametrize(("position", "size"), [((2, 2), 10), ((40, 195), 30), ((190, 110), 16)])
def test_caption_is_masked_in_every_frame(frame_count, position, size):
    images = render_captioned_frames(frame_count, position=position, size=size)
    assert all(map(count_caption_pixels, images))
    masked = mask_frames(images)
    assert not any(map(count_caption_pixels, masked))
    assert (np.array(masked) != images).any(-1).mean() < 0.2


@pytest.mark.parametrize("color", ["black", "white", "red"])
def test_caption_on_translucent_bar_is_masked(color):
    backgrounds = [Image.fromarray(render_frame(index)) for index in range(10)]
    for background in backgrounds:
        ImageDraw.Draw(background, "RGBA").rectangle((0, 0, 320, 30), (128, 128, 128, 160))
    images = [draw_caption(np.array(background), color=color) for background in backgrounds]
    is_glyph = (np.array(images) != backgrounds).any(-1)
    assert not np.array(mask_frames(images))[is_glyph].any()


def test_vertical_caption_is_masked():
    images = [np.rot90(image).copy() for image in render_captioned_frames(10)]
    assert not any(map(count_caption_pixels, mask_frames(images)))


def test_running_clock_is_masked():
    times = [
        f"{9 + second // 60}:{second % 60:02}:{7 * second % 60:02}" for second in range(50, 70)
    ]
    images = [draw_caption(render_frame(index), time) for index, time in enumerate(times)]
    assert not any(map(count_caption_pixels, mask_frames(images)))


def test_different_name_in_each_frame_is_masked():
    surnames = ["Li", "Okafor", "Lindqvist-Tremblay", "Rossi", "Haddad"]
    names = [
        f"{surname}, {first_name}"
        for first_name in ("Ana", "Maximilian", "Wei")
        for surname in surnames
    ]
    images = [draw_caption(render_frame(index), name) for index, name in enumerate(names)]
    assert not any(map(count_caption_pixels, mask_frames(images)))


def test_interleaved_patients_with_different_positions_are_masked():
    positions = [(8, 8), (170, 8), (8, 210), (170, 210)]
    images = [
        draw_caption(render_frame(index), position=positions[index % 4]) for index in range(16)
    ]
    assert not any(map(count_caption_pixels, mask_frames(images)))


@pytest.mark.parametrize("position", [(8, 8), (100, 110)])
def test_temporary_caption_is_masked_only_while_shown(position):
    images = [render_frame(index) for index in range(70)]
    images[55:59] = [draw_caption(image, position=position) for image in images[55:59]]
    assert not any(map(count_caption_pixels, mask_frames(images)))
    assert count_masked_frames(images) == 4


def test_caption_on_static_scene_is_masked():
    assert not any(map(count_caption_pixels, mask_frames(12 * render_captioned_frames(1))))


def test_moving_text_and_clean_frames_are_not_masked():
    moving = [
        draw_caption(render_frame(index), "KARL STORZ", (60 + 7 * index, 60 + 9 * index))
        for index in range(12)
    ]
    assert count_masked_frames(moving) == 0
    assert count_masked_frames([render_frame(index) for index in range(12)]) == 0
    assert count_masked_frames(12 * [render_frame(0)]) == 0


def test_regions_are_scaled_to_frames_above_the_analysis_size():
    image = np.full((1080, 1920, 3), (150, 60, 50), np.uint8)
    images = 3 * [draw_caption(image, position=(1700, 1045), size=24)]
    assert not any(map(count_caption_pixels, mask_frames(images)))


@pytest.mark.parametrize("shape", [(1, 1), (1, 90), (90, 1), (3, 70), (40, 2000)])
def test_degenerate_sizes_are_unchanged(shape):
    images = 3 * [np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)]
    assert count_masked_frames(images) == 0


def test_loader_masks_and_logs_each_directory(tmp_path):
    save_frames(tmp_path / "a", render_captioned_frames(10))
    save_frames(tmp_path / "b", render_captioned_frames(1, text="ROSSI", position=(200, 210)))
    save_frames(tmp_path / "c", [render_frame(0)])
    log = MaskLog()
    images = load_masked_frames(open_dataset(tmp_path).frames, None, log)
    assert not any(map(count_caption_pixels, images))
    assert [(entry.source, entry.frame_count) for entry in log.entries] == [
        (str(tmp_path / "a"), 10),
        (str(tmp_path / "b"), 1),
    ]
