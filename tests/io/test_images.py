import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from surgsynth.core.size import Size, resolve_input_size
from surgsynth.errors import DataError, SurgsynthError
from surgsynth.io import images
from surgsynth.io.images import read_image, read_image_header, resize_and_center_crop
from tests.helpers import write_image


def save_with_orientation(image, path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bit_grayscale_is_scaled_to_8_bits(tmp_path, suffix):
    path = tmp_path / f"ramp{suffix}"
    Image.fromarray(np.tile(np.arange(256, dtype=np.uint16) * 257, (4, 1))).save(path)
    assert (read_image(path) == np.arange(256)[:, None]).all()


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK"])
def test_every_mode_is_converted_to_rgb(tmp_path, mode):
    path = tmp_path / "a.tif"
    Image.new("RGB", (8, 6), (102, 102, 102)).convert(mode).save(path)
    assert np.array_equal(read_image(path), np.full((6, 8, 3), 102))


def test_transparent_pixels_are_black(tmp_path):
    path = tmp_path / "a.png"
    Image.new("RGBA", (4, 4), (200, 10, 10, 0)).save(path)
    assert read_image(path).max() == 0


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_exif_rotation_is_applied_once(tmp_path, suffix, orientation):
    image = Image.new("RGB", (48, 16))
    image.paste("white", (0, 0, 16, 16))
    path = tmp_path / f"a{suffix}"
    save_with_orientation(image, path, orientation)
    expected = np.rot90(np.asarray(image), {1: 0, 8: 1, 3: 2, 6: 3}[orientation])
    assert np.array_equal(read_image(path) > 128, expected > 128)
    assert read_image_header(path).size == expected.shape[1::-1]


def test_resize_crops_to_the_target_aspect_ratio(tmp_path):
    path = tmp_path / "wide.png"
    ImageOps.expand(Image.new("RGB", (20, 20), "white"), (30, 0), "red").save(path)
    assert resize_and_center_crop(read_image(path), Size(20, 20)).min() == 255


@pytest.mark.parametrize("byte_count", [0, 10, 200])
def test_truncated_image_is_rejected_with_its_path(tmp_path, byte_count):
    path = write_image(tmp_path / "truncated.png")
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(DataError, match=r"truncated\.png is not a readable image"):
        read_image(path)


def test_oversized_image_is_rejected_from_its_header(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 799)
    with pytest.raises(DataError, match="40x20, above the limit"):
        read_image_header(write_image(tmp_path / "a.png"))


@given(st.integers(300, 1200), st.integers(300, 1200), st.integers(64, 1024))
def test_integer_size_sets_the_longer_edge_and_keeps_the_aspect_ratio(width, height, max_size):
    size = resolve_input_size(max_size, [Size(width, height)])
    aspect_ratio = min(width, height) / max(width, height)
    assert max(size) == max_size
    assert min(size) == pytest.approx(max_size * aspect_ratio, abs=0.51)


def test_size_strings_are_parsed_or_rejected():
    assert {resolve_input_size(text, []) for text in ("96x64", "96X64", " 96 x 64")} == {(96, 64)}
    for text in ("big", "-5", "0", "64x", "9000"):
        with pytest.raises(SurgsynthError, match="size"):
            resolve_input_size(text, [Size(10, 10)])
