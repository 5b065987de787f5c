"""A small network that separates instruments, needles and sutures from the surface."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.nn.layers import zero_initialize
from surgsynth.translation.methods.residual_unet.unet import (
    LEAKY_SLOPE,
    ResidualBlock,
    upsample_bilinear,
)

WIDTHS = (8, 16, 32, 48)
"""At strides 2, 4, 8 and 16."""
BLOCK_COUNTS = (0, 1, 1, 3)
PRIOR_LOGIT = -2
SATURATION_LOGIT = 2
"""The matte is exactly 0 or 1 beyond this, so instruments keep their exact pixels."""


class MatteNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, WIDTHS[0], 4, 2, 1)
        self.down = nn.ModuleList(nn.Conv2d(*channels, 3, 2, 1) for channels in pairwise(WIDTHS))
        self.up = nn.ModuleList(nn.Conv2d(*channels[::-1], 1) for channels in pairwise(WIDTHS))
        self.blocks = nn.ModuleList(
            nn.Sequential(*(ResidualBlock(width) for _ in range(count)))
            for width, count in zip(WIDTHS, BLOCK_COUNTS, strict=True)
        )
        self.out = zero_initialize(nn.Conv2d(WIDTHS[0], 4, 3, padding=1, padding_mode="replicate"))
        for layer in self.down:  # the default scale shrinks activations
            layer.get_parameter("weight").data.mul_(2)

    def forward(self, images: Tensor) -> Tensor:
        """Map [N, 3, H, W] to [N, 1, H, W] in [0, 1]."""
        return (0.5 + self.predict_logits(images) / (2 * SATURATION_LOGIT)).clamp(0, 1)

    def predict_logits(self, images: Tensor) -> Tensor:
        # In the logarithm, a shadow is an offset, and leaves the amplified chroma unchanged.
        logarithms = (images.contiguous() + 1.15).log_()
        inputs = torch.add(-2.5 * logarithms.mean(1, keepdim=True), logarithms, alpha=4)
        skips = [self.stem(inputs.contiguous(memory_format=torch.channels_last))]
        for down in self.down:
            skips.append(down(F.leaky_relu(skips[-1], LEAKY_SLOPE)))
        features = self.blocks[-1](skips[-1])
        for level in reversed(range(len(self.up))):
            upsampled = upsample_bilinear(self.up[level](features))
            features = self.blocks[level](upsampled.add_(skips[level]))
        logits = self.out(F.leaky_relu(features, LEAKY_SLOPE)).float().contiguous()
        return F.pixel_shuffle(2 * logits, 2) + PRIOR_LOGIT

    def get_adam_modules(self) -> list[nn.Module]:
        """Return the input and output layers, which Muon does not suit."""
        return [self.stem, self.out]
