"""Image decoding to upright 8-bit RGB, resizing, thumbnails and image grids."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray, SyntheticOrigin
from surgsynth.errors import DataError, format_error

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp")
MAX_PIXELS = 80_000_000
TRANSPOSED_ORIENTATIONS = range(5, 9)
"""The EXIF orientations whose stored width and height are swapped."""
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")  # Detected from the content, not the suffix.
_MAX_TILE_SIZE = 256
_GRID_PADDING = 2


class ImageHeader(NamedTuple):
    size: Size
    """The size after EXIF rotation."""
    orientation: int
    """The EXIF orientation, from 1 (upright) to 8."""
    origin: SyntheticOrigin | None = None
    """From the text chunks of a synthetic PNG that surgsynth wrote."""


def read_image_header(path: Path) -> ImageHeader:
    with _open_image(path) as image:
        # The PNG override of `getexif` decodes the image, to reach chunks after the pixel data.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        # Pillow already reports a TIFF's upright size.
        is_transposed = orientation in TRANSPOSED_ORIENTATIONS and image.format != "TIFF"
        size = Size(*(image.size[::-1] if is_transposed else image.size))
        return ImageHeader(size, orientation, _read_origin(image))


def read_image(path: Path) -> ImageArray:
    with _open_image(path) as image:
        return convert_to_array(image)


def read_mask(path: Path) -> ImageArray:
    """Return [height, width]: 1 where the intensity, class index or opacity is not zero."""
    with _open_image(path) as image:
        values = np.atleast_3d(np.asarray(image))
        if image.mode in ("RGBA", "LA"):
            alpha = values[..., -1:]
            values = values[..., :-1] if alpha.all() else alpha
        return values.any(2).view(np.uint8)


def convert_to_array(image: Image.Image) -> ImageArray:
    return np.array(_convert_to_rgb(ImageOps.exif_transpose(image)))


def resize_and_center_crop(image: ImageArray, size: Size) -> ImageArray:
    """Center-crop to the aspect ratio of `size`, then resize with a Lanczos filter."""
    return np.array(ImageOps.fit(Image.fromarray(image), size, Image.Resampling.LANCZOS))


def encode_thumbnail(image: ImageArray, max_size: int = 168) -> bytes:
    """Encode a JPEG whose width and height are at most `longest_side` pixels."""
    thumbnail = Image.fromarray(image)
    thumbnail.thumbnail((max_size, max_size), Image.Resampling.BOX, reducing_gap=1)
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def make_image_grid(images: Sequence[ImageArray], column_count: int | None = None) -> ImageArray:
    """Tile equal-sized images in row-major order, each downsampled to at most 256 pixels."""
    column_count = column_count or math.ceil(math.sqrt(len(images)))
    row_count = math.ceil(len(images) / column_count)
    tiles = [Image.fromarray(image) for image in images]
    for tile in tiles:
        tile.thumbnail((_MAX_TILE_SIZE, _MAX_TILE_SIZE))
    x_stride = tiles[0].width + _GRID_PADDING
    y_stride = tiles[0].height + _GRID_PADDING
    grid_size = (column_count * x_stride - _GRID_PADDING, row_count * y_stride - _GRID_PADDING)
    grid = Image.new("RGB", grid_size, "white")
    for index, tile in enumerate(tiles):
        grid.paste(tile, (index % column_count * x_stride, index // column_count * y_stride))
    return np.array(grid)


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise DataError(
                    f"{path} is {Size(*image.size)}, above the limit of {MAX_PIXELS // 10**6} "
                    "megapixels. Resize or remove it."
                )
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(
            f"{path} is not a readable image ({format_error(error)}). Replace or remove it."
        ) from error


def _read_origin(image: Image.Image) -> SyntheticOrigin | None:
    text = image.info
    if text.get("Software") != "surgsynth" or text.get("synthetic") != "true":
        return None
    return SyntheticOrigin(
        model=text.get("model", ""),
        seed=int(text.get("seed", "0").partition(",")[0]),  # An image grid lists several.
        truncation=float(text.get("truncation", 1)),
        real_pixels=text.get("real_pixels") == "true",
        copy_checked=text.get("copy_checked") == "true",
    )


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no defined range")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grayscale at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")
