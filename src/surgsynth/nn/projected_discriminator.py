"""A discriminator on the features of a frozen backbone (Projected GAN; Sauer et al., 2021).

Every `features`, `fake` and `real` argument has one [n, channels, height, width] map per backbone
stage k. Losses are summed over the stages.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm


class ProjectedDiscriminator(nn.Module):
    scales: Tensor
    """[stages]: the mean channel standard deviation of real features."""

    def __init__(self, stage_channels: Sequence[int], width: int = 64) -> None:
        super().__init__()
        self.register_buffer("scales", torch.ones(len(stage_channels)))
        self.heads = nn.ModuleList(
            nn.Sequential(
                spectral_norm(nn.Conv2d(channels, width, 3, stride=1 if stage else 2, padding=1)),
                nn.LeakyReLU(0.2),
                spectral_norm(nn.Conv2d(width, width, 3, stride=2, padding=1)),
                nn.LeakyReLU(0.2),
                nn.Conv2d(width, 1, 1),
            )
            for stage, channels in enumerate(stage_channels)
        )

    def fit_scales(self, real: Sequence[Tensor]) -> None:
        """Set `scales` from a batch of real features."""
        stds = torch.stack([features.std((0, 2, 3)).mean() for features in real])
        self.scales.copy_(stds.clamp_min(1e-2))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Return each stage's patch logits, [n, 1, rows, columns]."""
        stages = zip(self.heads, features, self.scales, strict=True)
        return [head(feature_map / scale).float() for head, feature_map, scale in stages]

    def compute_feature_loss(
        self, fake: Sequence[Tensor], real: Sequence[Tensor], weights: Tensor
    ) -> Tensor:
        """Return the perceptual loss (Johnson et al., 2016) under a spatial weight map.

        L = sum_k E[weights * |fake_k - real_k|] / scales_k
        """
        errors = []
        for fake_map, real_map in zip(fake, real, strict=True):
            error = (fake_map - real_map).abs()
            pooled_weights = F.adaptive_avg_pool2d(weights, (real_map.size(2), real_map.size(3)))
            errors.append((error * pooled_weights).mean())
        return (torch.stack(errors) / self.scales).sum()

    def compute_generator_loss(self, fake: Sequence[Tensor]) -> Tensor:
        """Return the generator's side of the hinge objective: L = -sum_k E[D_k(fake)]."""
        return -torch.stack([logits.mean() for logits in self(fake)]).sum()

    def compute_hinge_loss(self, fake: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
        """Return the discriminator's loss (Lim and Ye, 2017), for batches of equal size.

        L = sum_k E[max(0, 1 + D_k(fake))] + E[max(0, 1 - D_k(real))]
        """
        losses = []
        for logits in self([torch.cat(pair) for pair in zip(fake, real, strict=True)]):
            fake_logits, real_logits = logits.chunk(2)
            losses.append((F.relu(1 + fake_logits) + F.relu(1 - real_logits)).mean())
        return torch.stack(losses).sum()
