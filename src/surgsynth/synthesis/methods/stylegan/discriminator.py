"""StyleGAN2's residual discriminator."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.synthesis.methods.stylegan.config import StyleGanConfig
from surgsynth.synthesis.methods.stylegan.layers import (
    GAIN,
    EqualizedLinear,
    FeatureShape,
    MappingNetwork,
    disable_autocast,
)
from surgsynth.synthesis.methods.stylegan.ops import SAME, SLOPE, ConvOptions, activate_, convolve
from surgsynth.synthesis.methods.stylegan.resampling import blur, downsample_2x

MAPPING_DEPTH = 8


class Discriminator(nn.Module):
    def __init__(
        self, shapes: list[FeatureShape], class_count: int, config: StyleGanConfig
    ) -> None:
        super().__init__()
        self.group_size = config.group
        widths = [shape.channels for shape in reversed(shapes)]
        width = widths[-1]
        self.from_rgb = _Conv(3, widths[0], 1, ConvOptions())
        self.blocks = nn.Sequential(*(_Block(*pair, config.compile) for pair in pairwise(widths)))
        self.last = _Conv(width + 1, width, 3, SAME)
        self.dense = EqualizedLinear(math.prod(shapes[0]), width)
        self.out = EqualizedLinear(width, width if class_count else 1)
        self.mapping = MappingNetwork(MAPPING_DEPTH, class_count, 0, width) if class_count else None

    def forward(self, frames: Tensor, classes: Tensor) -> Tensor:
        """Return [n] logits for [n, 3, height, width] `frames`."""
        with disable_autocast(frames.device) as dtype:
            x = self.from_rgb(frames.to(dtype).contiguous(memory_format=torch.channels_last))
            x = self.last(_append_minibatch_std(self.blocks(x).float(), self.group_size))
            x = self.out(GAIN * F.leaky_relu(self.dense(x.flatten(1)), SLOPE))
            if self.mapping:
                x = x * self.mapping(None, classes) / math.sqrt(x.size(1))
            return x.sum(1)


class _Conv(nn.Module):
    def __init__(
        self, in_channels: int, out_channels: int, size: int, options: ConvOptions
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels, size, size))
        self.bias = nn.Parameter(torch.zeros(out_channels, 1, 1))
        self.options = options
        self.scale = GAIN / math.sqrt(in_channels * size**2)

    def forward(self, x: Tensor) -> Tensor:
        x = convolve(x, self.scale * self.weight, self.options)
        return activate_(x.add_((GAIN * self.bias).to(x.dtype)))


class _Block(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, use_compile: bool) -> None:
        super().__init__()
        self.use_compile = use_compile
        self.conv = _Conv(in_channels, in_channels, 3, SAME)
        self.down = _Conv(in_channels, out_channels, 3, ConvOptions(stride=2))
        self.skip = nn.Parameter(torch.randn(out_channels, in_channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        if height % 2 or width % 2:
            x = F.pad(x, (0, width % 2, 0, height % 2))
        weight = self.skip / (GAIN * math.sqrt(channels))
        shortcut = convolve(downsample_2x(x, self.use_compile), weight, ConvOptions())
        x = self.down(blur(self.conv(x), padding=2, use_compile=self.use_compile))
        return shortcut.add_(x, alpha=1 / GAIN)


def _append_minibatch_std(x: Tensor, group_size: int) -> Tensor:
    """Append each group's standard deviation as a channel. Its members are n / group_size apart."""
    stds = (x.unflatten(0, (group_size, -1)).var(0, correction=0) + 1e-8).sqrt().mean((1, 2, 3))
    return torch.cat([x, stds.repeat(group_size).view(-1, 1, 1, 1).expand_as(x[:, :1])], 1)
