"""Layers of both networks, with equalized learning rates: N(0, 1) weights, scaled at run time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.core.size import Size
from surgsynth.synthesis.methods.stylegan.config import FULL_WIDTH, StyleGanConfig
from surgsynth.synthesis.methods.stylegan.ops import SLOPE

LATENT_DIM = 512
GAIN = math.sqrt(2)
MAPPING_LR_SCALE = 0.01


class FeatureShape(NamedTuple):
    channels: int
    height: int
    width: int


def compute_feature_shapes(size: Size, config: StyleGanConfig) -> list[FeatureShape]:
    """Return the shapes from about 4x4 up to `size`. Each is half of the next, rounded up."""
    upsample_count = max(0, round(math.log2(max(size) / 4)))
    shapes = []
    for index in range(upsample_count + 1):
        channels = min(config.channel_base // 2 ** (index + 2), FULL_WIDTH)
        width, height = (math.ceil(length / 2 ** (upsample_count - index)) for length in size)
        shapes.append(FeatureShape(max(4, channels * config.width // FULL_WIDTH), height, width))
    return shapes


class EqualizedLinear(nn.Module):
    def __init__(self, in_dim: int, out_dim: int, lr_scale: float = 1, bias: float = 0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(out_dim, in_dim) / lr_scale)
        self.bias = nn.Parameter(torch.full([out_dim], float(bias)))
        self.bias_gain = lr_scale
        self.weight_gain = lr_scale / math.sqrt(in_dim)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight.T, beta=self.bias_gain, alpha=self.weight_gain)


class MappingNetwork(nn.Module):
    """Maps [n, z_dim] latents, [n] classes or both to [n, w_dim]."""

    def __init__(
        self, depth: int, class_count: int, z_dim: int = LATENT_DIM, w_dim: int = LATENT_DIM
    ) -> None:
        super().__init__()
        self.embedding = EqualizedLinear(class_count, w_dim) if class_count else None
        in_dims = [z_dim + w_dim * bool(class_count), *(depth - 1) * [w_dim]]
        self.layers = nn.ModuleList(
            EqualizedLinear(dim, w_dim, MAPPING_LR_SCALE) for dim in in_dims
        )

    def forward(self, z: Tensor | None, classes: Tensor) -> Tensor:
        inputs = [] if z is None else [z]
        if self.embedding:
            inputs.append(self.embedding(F.one_hot(classes, self.embedding.weight.size(1)).float()))
        x = torch.cat([F.rms_norm(tensor, tensor.shape[1:], eps=1e-8) for tensor in inputs], 1)
        for layer in self.layers:
            x = GAIN * F.leaky_relu(layer(x), SLOPE)
        return x


@contextmanager
def disable_autocast(device: torch.device) -> Iterator[torch.dtype]:
    """Yield the dtype for feature maps. Styles, frames and logits stay in float32."""
    was_enabled = torch.is_autocast_enabled(device.type)
    with torch.autocast(device.type, enabled=False):
        yield torch.get_autocast_dtype(device.type) if was_enabled else torch.float32
