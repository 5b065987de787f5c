"""The integer implementations of the compositing formula, against the floating-point one."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from surgsynth.core.geometry import resize_image
from surgsynth.core.size import Size
from surgsynth.core.yuv import RGB_TO_YUV, YUV_BLACK, YuvImage
from surgsynth.data.procedural.scene import Scene
from surgsynth.data.transforms import images_to_tensor, tensor_to_images
from surgsynth.translation.compositing import Layers
from surgsynth.translation.methods.residual_unet.network import MIN_HIGHLIGHT
from surgsynth.translation.network import Edit

SMALL = Size(48, 32)
IMAGE = Scene(9, Size(192, 128)).render_frame(2, "phantom").left // 2 + 40
IMAGE[:, :48] = 0
IMAGE[50, 20] = 255  # a glint on a black instrument


def to_tensor(image):
    return images_to_tensor(torch.tensor(image)[None], torch.device("cpu")).contiguous()


def to_yuv(image):
    y, u, v = np.moveaxis(image @ RGB_TO_YUV.T + YUV_BLACK, 2, 0)
    planes = y, resize_image(u, Size(96, 64)), resize_image(v, Size(96, 64))
    return YuvImage(*(plane.round().astype(np.uint8) for plane in planes))


def create_layers(strength):
    inputs = to_tensor(resize_image(IMAGE, SMALL))
    noise = torch.randn(1, 4, 8, 12, generator=torch.Generator().manual_seed(0))
    tint, highlights = F.interpolate(0.08 * noise, SMALL[::-1], mode="bicubic").split([3, 1], 1)
    matte = torch.zeros_like(highlights)
    matte[..., :14] = 1
    residual = (tint + inputs * torch.tensor([0.6, -0.5, 0.2]).view(3, 1, 1)) * (1 - matte)
    edit = Edit(residual, highlights.masked_fill(matte == 1, MIN_HIGHLIGHT), matte)
    return Layers.from_edit(inputs, edit, strength)


def composite_planes(layers):
    """Return the input's and the output's planes in RGB, and then in YUV."""
    yuv = to_yuv(IMAGE)
    yuv_layers = layers.convert_to_yuv(to_tensor(resize_image(yuv.y, SMALL)[..., None]))
    outputs = layers.quantize(0).composite_rgb(IMAGE), *yuv_layers.quantize(0).composite_yuv(yuv)
    return zip((IMAGE, *yuv), outputs, strict=True)


@pytest.mark.parametrize("strength", [0.5, 1])
def test_integer_results_match_the_formula(strength):
    layers = create_layers(strength)
    [expected] = tensor_to_images(layers.composite(to_tensor(IMAGE)))
    for (_, actual), plane in zip(
        composite_planes(layers), (expected, *to_yuv(expected)), strict=True
    ):
        error = np.abs(actual.astype(int) - plane)
        assert error.mean() < 0.7
        assert np.percentile(error, 99) <= 3


def test_zero_strength_and_the_matte_keep_exact_pixels():
    for plane, output in composite_planes(create_layers(0)):
        assert np.array_equal(plane, output)
    for plane, output in composite_planes(create_layers(1)):
        instrument_width = plane.shape[1] // 5
        assert np.array_equal(plane[:, :instrument_width], output[:, :instrument_width])
        assert not np.array_equal(plane, output)
