"""CycleGAN's generator and discriminator (Zhu et al., 2017), as Engelhardt et al. use them."""

from itertools import pairwise

from torch import Tensor, nn


class Generator(nn.Sequential):
    """Maps [N, in_channels, H, W] to [N, 3, H, W] in [-1, 1]."""

    def __init__(self, in_channels: int, width: int, block_count: int) -> None:
        widths = [width, 2 * width, 4 * width]
        super().__init__(
            _build_block(nn.Conv2d(in_channels, width, 7, padding=3, bias=False)),
            *(
                _build_block(nn.Conv2d(*channels, 3, 2, 1, bias=False))
                for channels in pairwise(widths)
            ),
            *(_ResidualBlock(widths[-1]) for _ in range(block_count)),
            *(
                _build_block(nn.ConvTranspose2d(*channels, 3, 2, 1, output_padding=1, bias=False))
                for channels in pairwise(widths[::-1])
            ),
            nn.Conv2d(width, 3, 7, padding=3),
            nn.Tanh(),
        )
        _initialize_weights(self)


class Discriminator(nn.Sequential):
    """A PatchGAN whose patch logits are averaged: [N, 3, H, W] to [N, 1, 1, 1]."""

    def __init__(self, width: int) -> None:
        layers = zip(pairwise([width, 2 * width, 4 * width, 8 * width]), (2, 2, 1), strict=True)
        super().__init__(
            nn.Conv2d(3, width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            *(
                _build_block(nn.Conv2d(*channels, 4, stride, 1, bias=False), nn.LeakyReLU(0.2))
                for channels, stride in layers
            ),
            nn.Conv2d(8 * width, 1, 4, 1, 1),
            nn.AdaptiveAvgPool2d(1),
        )
        _initialize_weights(self)


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            _build_block(nn.Conv2d(width, width, 3, padding=1, bias=False)),
            _build_block(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.Identity()),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.residual(x)


def _build_block(
    conv: nn.Conv2d | nn.ConvTranspose2d, activation: nn.Module | None = None
) -> nn.Module:
    # One group per channel equals affine instance norm, and preserves the channels-last format.
    norm = nn.GroupNorm(conv.out_channels, conv.out_channels)
    return nn.Sequential(conv, norm, activation or nn.ReLU(inplace=True))


def _initialize_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_uniform_(layer.weight)
