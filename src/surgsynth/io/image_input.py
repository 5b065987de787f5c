"""Validation of the images that Python callers pass to a model."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from surgsynth.core.types import ImageArray
from surgsynth.errors import DataError, ParameterError
from surgsynth.io.images import convert_to_array, read_image
from surgsynth.utils.filesystem import PathLike

ImageInput = ImageArray | Image.Image | PathLike
"""An RGB `uint8` array of shape [height, width, 3], a PIL image, or the path of an image file."""


def load_image_input(image: object, parameter: str = "image") -> ImageArray:
    """Return `image` as a contiguous array. `parameter` is its name in error messages."""
    if isinstance(image, str | os.PathLike):
        if not Path(image).is_file():
            raise DataError(f"`{parameter}` must be an image file, but {image} is not a file.")
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        return convert_to_array(image)
    expected = f"`{parameter}` must be an RGB uint8 array of shape (height, width, 3)"
    if not isinstance(image, np.ndarray):
        raise ParameterError(f"{expected}, a PIL image or a path, not {type(image).__name__}.")
    if image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise ParameterError(f"{expected}, but its shape is {image.shape}.")
    if image.dtype != np.uint8:
        is_numeric = image.dtype.kind in "biuf"
        value_range = f", with values from {image.min():g} to {image.max():g}" if is_numeric else ""
        raise ParameterError(
            f"{expected} with values from 0 to 255, but its dtype is {image.dtype}{value_range}."
        )
    return np.ascontiguousarray(image)
