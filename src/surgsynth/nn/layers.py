"""Building blocks for small networks. Tensors are [n, channels, height, width], channels-last."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def zero_initialize(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def depth_to_space(x: Tensor, factor: int) -> Tensor:
    """Pixel shuffle, with a channel order that keeps each output pixel contiguous in memory."""
    n, channels, height, width = x.shape
    x = x.permute(0, 2, 3, 1).reshape(n, height, width, factor, channels // factor)
    return x.transpose(2, 3).reshape(n, height * factor, width * factor, -1).permute(0, 3, 1, 2)


class ResidualBlock(nn.Module):
    """A residual 3x3 convolution and MLP, with FiLM conditioning if `context_width` is set."""

    def __init__(self, width: int, context_width: int = 0) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.expand = nn.Conv2d(width, 2 * width, 1)
        self.reduce = zero_initialize(nn.Conv2d(2 * width, width, 1))
        self.modulation = (
            zero_initialize(nn.Linear(context_width, 2 * width)) if context_width else None
        )

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        hidden = F.layer_norm(self.conv(x).permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2)
        if self.modulation:
            scale, shift = self.modulation(context)[:, :, None, None].chunk(2, dim=1)
            hidden = torch.addcmul(shift, hidden, 1 + scale)
        return x + self.reduce(F.silu(self.expand(hidden)))


class SelfAttention(nn.Module):
    """Residual multi-head self-attention over all spatial positions."""

    def __init__(self, width: int, head_count: int = 4) -> None:
        super().__init__()
        self.head_count = head_count
        self.qkv = nn.Linear(width, 3 * width)
        self.out = zero_initialize(nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.permute(0, 2, 3, 1)
        qkv = self.qkv(F.layer_norm(tokens, tokens.shape[-1:])).flatten(1, 2)
        q, k, v = qkv.unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(tokens.shape)
        return x + self.out(attended).permute(0, 3, 1, 2)


class Upsample(nn.Module):
    """2x sub-pixel convolution, initialized as nearest-neighbor (ICNR; Aitken et al., 2017)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(in_channels, 4 * out_channels, 1)
        for parameter in self.project.parameters():
            parameter.data = torch.cat(4 * [parameter.data[:out_channels]])

    def forward(self, x: Tensor) -> Tensor:
        return depth_to_space(self.project(x), 2)
