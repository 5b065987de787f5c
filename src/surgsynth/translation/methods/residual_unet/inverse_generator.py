"""The target-to-source generator, which supplies paired training data for the translator.

This direction is easy, because it only removes detail. Each output is a pseudo-source image whose
ground truth is the real input. It has no cycle loss and receives no gradient from the translator,
so it cannot learn to encode the ground truth in its output.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.metrics.structure import compute_luminance
from surgsynth.translation.methods.residual_unet.unet import ResidualBlock, upsample_bilinear

LUMA_NOISE_STD = 0.01
CHROMA_NOISE_STD = 0.03


class InverseGenerator(nn.Module):
    def __init__(self, fine_width: int = 24, coarse_width: int = 32) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, fine_width, 4, 2, 1)
        self.context = nn.Sequential(
            nn.Conv2d(fine_width, coarse_width, 4, 2, 1),
            ResidualBlock(coarse_width),
            ResidualBlock(coarse_width),
            nn.Conv2d(coarse_width, fine_width, 1),
        )
        self.conv = nn.Conv2d(fine_width, fine_width, 1)
        self.out = nn.Conv2d(fine_width, 4, 1)

    def forward(self, images: Tensor) -> Tensor:
        """Apply a predicted per-pixel gain and offset to [N, 3, H, W]."""
        features = F.silu(self.stem(2 * images + 1))
        features = F.silu(self.conv(features + upsample_bilinear(self.context(features))))
        offset, gain = upsample_bilinear(self.out(features)).float().split([3, 1], 1)
        return offset + images * gain

    @torch.no_grad()
    def make_pseudo_source(self, images: Tensor) -> Tensor:
        """Translate target images, and add noise that hides any remaining detail."""
        count, _, height, width = images.shape
        outputs = self(images)
        luma_noise = torch.rand_like(outputs[:, :1, :1, :1]) * torch.randn_like(outputs[:, :1])
        noise = torch.randn(count, 3, height // 12, width // 12, device=outputs.device)
        noise = F.interpolate(noise - compute_luminance(noise), (height, width), mode="bicubic")
        chroma_noise = CHROMA_NOISE_STD * noise * (compute_luminance(outputs) + 1)
        return (outputs + LUMA_NOISE_STD * luma_noise + chroma_noise).clamp(-1, 1)

    def get_adam_modules(self) -> list[nn.Module]:
        """Return the input and output layers, which Muon does not suit."""
        return [self.stem, self.out]
