"""Operators whose backward passes call the same operators, for fast second derivatives.

Both penalties differentiate a gradient. PyTorch's second derivative of a convolution is many times
slower than its first, and some versions have none for `grid_sample`. Compiled code needs only first
derivatives, so it uses the built-in operators.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function
from torch.compiler import is_compiling
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from surgsynth.nn import winograd

SLOPE = 0.2
CLAMP = 256


class ConvOptions(NamedTuple):
    stride: int = 1
    padding: int = 0
    transposed: bool = False


SAME = ConvOptions(padding=1)


def convolve(x: Tensor, weight: Tensor, options: ConvOptions) -> Tensor:
    """Convolve in the dtype of `x`. The stride must leave no remainder in its height or width."""
    convolution = _convolve_builtin if is_compiling() else _Convolution.apply
    return convolution(x, weight.to(x.dtype), options)


def activate_(x: Tensor) -> Tensor:
    """Apply leaky ReLU and the clamp in place. Callers fold the gain of √2 into their weights."""
    return F.leaky_relu(x, SLOPE).clamp(-CLAMP, CLAMP) if is_compiling() else _Activation.apply(x)


def sample_grid(x: Tensor, grid: Tensor) -> Tensor:
    """Apply bilinear `grid_sample`. It is differentiable only with respect to `x`."""
    return _GridSample.apply(x, grid, None)


class _Convolution(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, options: ConvOptions) -> Tensor:
        ctx.options = options
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _convolve_builtin(x, weight, options)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        gradient = gradients[0].contiguous(memory_format=torch.channels_last)
        stride, padding, transposed = ctx.options
        grad_x = grad_weight = None
        if ctx.needs_input_grad[0]:
            grad_x = convolve(gradient, weight, ConvOptions(stride, padding, not transposed))
        if ctx.needs_input_grad[1]:
            inputs = (gradient if transposed else x).detach()
            grad_outputs = (x if transposed else gradient).detach()
            if ctx.options[:2] == SAME[:2] and winograd.is_applicable(x, weight):
                grad_weight = winograd.compute_weight_gradient(inputs, grad_outputs)
            else:
                grad_weight = conv2d_weight(inputs, weight.shape, grad_outputs, stride, padding)
        return grad_x, grad_weight, None


class _Activation(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        ctx.save_for_backward(F.leaky_relu_(x, SLOPE).clamp_(-CLAMP, CLAMP))
        return x

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        output = ctx.saved_tensors[0].detach()  # otherwise a second derivative propagates zeros
        gradient = torch.ops.aten.leaky_relu_backward(gradients[0], output, SLOPE, True)
        return torch.ops.aten.hardtanh_backward(gradient, output, -CLAMP, CLAMP)


class _GridSample(Function):
    """With `input_shape`, it computes the adjoint of sampling from a tensor of that shape."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, grid: Tensor, input_shape: torch.Size | None) -> Tensor:
        ctx.grid = grid
        ctx.input_shape = None if input_shape else x.shape
        if input_shape is None:
            return F.grid_sample(x, grid, align_corners=False)
        scatter = torch.ops.aten.grid_sampler_2d_backward
        return scatter(x, x.new_zeros(input_shape), grid, 0, 0, False, [True, False])[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _GridSample.apply(gradients[0], ctx.grid, ctx.input_shape), None, None


def _convolve_builtin(x: Tensor, weight: Tensor, options: ConvOptions) -> Tensor:
    function = F.conv_transpose2d if options.transposed else F.conv2d
    return function(x, weight, stride=options.stride, padding=options.padding)
