"""Application of a low-resolution edit to a full-resolution image.

    detail = luma(image) - up(luma)
    output = image + up(residual) + up(gain) * detail + strength * relu(up(highlights) + detail)

`gain` is the local slope of the residual against luma, as in the guided filter (He et al., 2010).
It aligns the matte's edges with the image's, and continues the new texture at the finer scales.
The formula is linear in color, so it applies to the planes of a YUV image as well.
"""

from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.types import ImageArray
from surgsynth.core.yuv import LUMA_SCALE, RGB_TO_YUV, YUV_BLACK, YuvImage
from surgsynth.metrics.structure import compute_luminance
from surgsynth.translation.network import Edit

RESIDUAL_STEP = 1.5
GAIN_STEP = 1 / 128
"""The quantization steps. On a CPU, integer arithmetic is the fastest."""
GAIN_EPSILON = 0.03**2
"""A local variance of luma below this is noise, which should not be amplified."""


class Layers(NamedTuple):
    """Each is [N, channels, H, W] at the network's size, in its units of [-1, 1]."""

    residual: Tensor
    luma: Tensor
    gain: Tensor | None
    highlights: Tensor | None
    strength: float

    @classmethod
    def from_edit(cls, inputs: Tensor, edit: Edit, strength: float) -> Self:
        residual = (inputs + edit.residual).clamp_(-1, 1).sub_(inputs).mul_(strength)
        luma = compute_luminance(inputs)
        if edit.matte is None:
            return cls(residual, luma, None, edit.highlights, strength)
        highlights = edit.highlights
        if highlights is not None:  # from -1 to -2, since a glint on dark steel has a detail of 2
            highlights = highlights - edit.matte.floor()
        return cls(residual, luma, _compute_local_slope(residual, luma), highlights, strength)

    def convert_to_yuv(self, y_planes: Tensor) -> "Layers":
        """Return the layers for YUV images, whose downsampled luma is `y_planes`."""
        return Layers(
            _transform_colors(RGB_TO_YUV, self.residual),
            y_planes,
            None if self.gain is None else _transform_colors(RGB_TO_YUV / LUMA_SCALE, self.gain),
            None if self.highlights is None else LUMA_SCALE * self.highlights,
            self.strength,
        )

    def composite(self, images: Tensor) -> Tensor:
        """Return the result for [N, 3, height, width] RGB `images`. This suits a GPU."""

        def upsample(layer: Tensor, mode: str = "bilinear") -> Tensor:
            return F.interpolate(layer, images.shape[2:], mode=mode)

        detail = compute_luminance(images) - upsample(self.luma)
        outputs = images + upsample(self.residual, "bicubic")
        if self.gain is not None:
            outputs += upsample(self.gain) * detail
        if self.highlights is not None:
            outputs += self.strength * (upsample(self.highlights) + detail).relu_()
        return outputs

    def quantize(self, index: int) -> "QuantizedLayers":
        """Return the layers of the view at `index`."""
        return QuantizedLayers(
            _quantize_layer(self.residual[index], 127.5 / RESIDUAL_STEP, 128, torch.uint8),
            _quantize_layer(self.luma[index, 0], 127.5, 127.5),
            None if self.gain is None else _quantize_layer(self.gain[index], 1 / GAIN_STEP),
            None if self.highlights is None else _quantize_layer(self.highlights[index, 0], 127.5),
            self.strength,
        )


class QuantizedLayers(NamedTuple):
    """One view's `Layers`, for a CPU. They are `int16` in 8-bit intensity levels, except as noted.

    Attributes:
        residual: [3, H, W] `uint8` in units of `RESIDUAL_STEP`, where 128 stands for zero.
        luma: [H, W].
        gain: [3, H, W] in units of `GAIN_STEP`, or None.
        highlights: [H, W], or None.
    """

    residual: np.ndarray
    luma: np.ndarray
    gain: np.ndarray | None
    highlights: np.ndarray | None
    strength: float

    def composite_rgb(self, image: ImageArray) -> ImageArray:
        detail, highlights = self._compute_fine_layers(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
        planes = enumerate(cv2.split(image))
        outputs = [self._composite_plane(*plane, detail, highlights) for plane in planes]
        return np.asarray(cv2.merge(outputs))

    def composite_yuv(self, image: YuvImage) -> YuvImage:
        """The layers must be from `convert_to_yuv`. Highlights are white, so have no chroma."""
        detail, highlights = self._compute_fine_layers(image.y)
        chroma_detail = resize_image(detail, get_image_size(image.u))
        return YuvImage(
            self._composite_plane(0, image.y, detail, highlights),
            self._composite_plane(1, image.u, chroma_detail, None),
            self._composite_plane(2, image.v, chroma_detail, None),
        )

    def _compute_fine_layers(self, luma: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return `detail`, and the formula's last term."""
        size = get_image_size(luma)
        detail: np.ndarray = luma.astype(np.int16)
        detail -= cv2.resize(self.luma, size)
        if self.highlights is None:
            return detail, None
        highlights = cv2.resize(self.highlights, size)
        highlights += detail
        cv2.threshold(highlights, 0, 0, cv2.THRESH_TOZERO, highlights)
        if self.strength < 1:
            cv2.addWeighted(highlights, self.strength, highlights, 0, 0, highlights)
        return detail, highlights

    def _composite_plane(
        self, index: int, plane: np.ndarray, detail: np.ndarray, highlights: np.ndarray | None
    ) -> np.ndarray:
        size = get_image_size(plane)
        output: np.ndarray = resize_image(self.residual[index], size)
        output = cv2.addWeighted(plane, 1, output, RESIDUAL_STEP, -128 * RESIDUAL_STEP)
        if self.gain is None and highlights is None:
            return output
        total: np.ndarray = output.astype(np.int16)
        if self.gain is not None:
            gain = cv2.resize(self.gain[index], size)
            total += cv2.multiply(gain, detail, gain, GAIN_STEP)
        if highlights is not None:
            total += highlights
        cv2.threshold(total, 0, 0, cv2.THRESH_TOZERO, total)
        return cv2.convertScaleAbs(total, output)  # saturates at 255


def blend_images(image: ImageArray, output: ImageArray, strength: float) -> ImageArray:
    """Upsample a whole low-resolution `output`, and interpolate from `image` to it."""
    upsampled = resize_image(output, get_image_size(image))
    return np.asarray(cv2.addWeighted(image, 1 - strength, upsampled, strength, 0))


def convert_yuv_tensor(images: Tensor) -> Tensor:
    """Convert [N, 3, H, W] from YUV to RGB. In both, the 8-bit range is scaled to [-1, 1]."""
    black = images.new_tensor(YUV_BLACK).view(3, 1, 1) / 127.5 - 1
    return _transform_colors(np.linalg.inv(RGB_TO_YUV), images - black).sub_(1).clamp_(-1, 1)


def _transform_colors(matrix: np.ndarray, images: Tensor) -> Tensor:
    """Multiply each pixel of [N, 3, H, W] `images` by a [3, 3] `matrix`."""
    matrices = images.new_tensor(matrix).expand(len(images), 3, 3)
    return (matrices @ images.flatten(2)).view(images.shape)


def _quantize_layer(
    layer: Tensor, scale: float, offset: float = 0, dtype: torch.dtype = torch.int16
) -> np.ndarray:
    limits = torch.iinfo(dtype)
    levels = (layer * scale).add_(offset).round_().clamp_(limits.min, limits.max)
    return levels.to(dtype).cpu().numpy()


def _compute_local_slope(values: Tensor, luma: Tensor) -> Tensor:
    """Regress the differences of `values` between adjacent pixels on those of `luma`."""
    covariance = torch.zeros_like(values)
    variance = torch.full_like(luma, 4 * GAIN_EPSILON)
    for dim in (2, 3):
        luma_steps = luma.diff(dim=dim)
        for total, steps in ((covariance, values.diff(dim=dim)), (variance, luma_steps)):
            for start in (0, 1):  # a difference counts for both of its pixels
                total.narrow(dim, start, steps.size(dim)).addcmul_(steps, luma_steps)
    return covariance.div_(variance).clamp_(-1, 1)
