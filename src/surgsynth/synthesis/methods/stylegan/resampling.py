"""Resampling with the [1, 3, 3, 1] filter. Each backward pass calls the same operators.

`use_compile` allows a compiled kernel for large inputs on CUDA, in both passes.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.compiler import is_compiling
from torch.nn import functional as F

from surgsynth.runtime.device import can_compile

TAPS = (1 / 8, 3 / 8, 3 / 8, 1 / 8)
MIN_COMPILED_ELEMENTS = 2**21
"""On a smaller input, the compiled kernel is barely faster."""


def blur(x: Tensor, padding: int, use_compile: bool) -> Tensor:
    return _Blur.apply(x, padding, use_compile)


def upsample_2x(x: Tensor, use_compile: bool) -> Tensor:
    """Insert zeros between the pixels, and filter with a gain of four."""
    return _Resample.apply(x, True, use_compile)


def downsample_2x(x: Tensor, use_compile: bool) -> Tensor:
    """Filter with a stride of two."""
    return _Resample.apply(x, False, use_compile)


class _Blur(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, padding: int, use_compile: bool) -> Tensor:
        ctx.padding = padding
        ctx.use_compile = use_compile
        return _apply_filter(x, padding, stride=1, use_compile=use_compile)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        gradient = gradients[0].contiguous(memory_format=torch.channels_last)
        return blur(gradient, len(TAPS) - 1 - ctx.padding, ctx.use_compile), None, None


class _Resample(Function):
    """Each direction is the adjoint of the other, up to the gain."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, is_upsampling: bool, use_compile: bool) -> Tensor:
        ctx.is_upsampling = is_upsampling
        ctx.use_compile = use_compile
        if not is_upsampling:
            return _apply_filter(x, padding=1, stride=2, use_compile=use_compile)
        # It equals the transposed convolution except at the edges, and is ten times faster.
        x = F.interpolate(x, scale_factor=2, mode="bilinear")
        for edge in (x[:, :, 0], x[:, :, -1], x[..., 0], x[..., -1]):
            edge.mul_(0.75)
        return x

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        if ctx.is_upsampling:
            return 4 * downsample_2x(gradients[0], ctx.use_compile), None, None
        return upsample_2x(gradients[0] / 4, ctx.use_compile), None, None


def _apply_filter(x: Tensor, padding: int, stride: int, use_compile: bool) -> Tensor:
    """Prefer the stencil: in cuDNN, this depthwise convolution takes most of a step's time."""
    if is_compiling():
        return _apply_stencil(x, padding, stride)
    is_large = x.numel() >= MIN_COMPILED_ELEMENTS
    if use_compile and is_large and not torch.is_inference_mode_enabled() and can_compile(x.device):
        return _compile_stencil()(x.detach(), padding, stride)
    kernels = _get_kernels(x.size(1), x.dtype, x.device)
    return F.conv2d(x, kernels, stride=stride, padding=padding, groups=x.size(1))


def _apply_stencil(x: Tensor, padding: int, stride: int) -> Tensor:
    """Filter as a sum of shifted views, which the compiler fuses into one kernel."""
    padded = F.pad(x, 4 * [padding]).float()
    height, width = (size - len(TAPS) + 1 for size in padded.shape[2:])
    first, *others = (
        tap_y * tap_x * padded[..., top : top + height : stride, left : left + width : stride]
        for (top, tap_y), (left, tap_x) in product(enumerate(TAPS), repeat=2)
    )
    # Without the copy, PyTorch 2.11 loses the gradient of a float32 result.
    return sum(others, first).to(x.dtype, copy=True)


@cache
def _compile_stencil() -> Callable[[Tensor, int, int], Tensor]:
    """Raise the recompile limit, since each of several dozen input shapes needs its own kernel."""
    patch = torch.compiler.config.patch(recompile_limit=256)  # type: ignore[attr-defined]
    return patch(torch.compile(_apply_stencil, dynamic=False))


@lru_cache
@torch.inference_mode(False)
def _get_kernels(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    taps = torch.tensor(TAPS, dtype=dtype, device=device)
    return taps.outer(taps).repeat(channels, 1, 1, 1)
