"""The diffusion model: a small U-Net that predicts the clean latent."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.nn.layers import ResidualBlock, SelfAttention, Upsample, zero_initialize
from surgsynth.synthesis.methods.latent_diffusion.box_embedding import (
    BoxEmbedding,
    compute_box_weights,
)
from surgsynth.synthesis.methods.latent_diffusion.clusters import MAX_CLUSTERS
from surgsynth.synthesis.methods.latent_diffusion.encoder import LATENT_CHANNELS
from surgsynth.synthesis.methods.latent_diffusion.grid import Grid

CONTEXT_DIM = 64
BOX_LOSS_WEIGHT = 0.1
SIGMA_MAX = 20.0
SIGMA_MIN = 0.6
"""The noise level at which sampling ends. The decoder removes the remaining noise."""


class LatentDenoiser(nn.Module):
    """Latents are [n, LATENT_CHANNELS, rows, columns], `boxes` are [n, boxes, 5], and
    `condition_ids` are [n, 2]: the class and the cluster."""

    mean: Tensor
    """The mean training latent."""

    def __init__(self, grid: Grid, width: int, class_count: int, box_class_count: int) -> None:
        super().__init__()
        middle_width = width * 3 // 2
        coarse_width = width * 2
        self.register_buffer("mean", torch.zeros(1, LATENT_CHANNELS, grid.rows, grid.columns))
        self.context = _ContextEmbedding(class_count)
        self.position_embedding = nn.Parameter(torch.zeros(1, width, grid.rows, grid.columns))
        self.stem = nn.Conv2d(LATENT_CHANNELS, width, 1)
        self.box_embedding = BoxEmbedding(box_class_count, width) if box_class_count else None
        self.fine_in = ResidualBlock(width, CONTEXT_DIM)
        self.fine_out = ResidualBlock(width, CONTEXT_DIM)
        self.middle_in = ResidualBlock(middle_width, CONTEXT_DIM)
        self.middle_out = ResidualBlock(middle_width, CONTEXT_DIM)
        self.coarse_in = ResidualBlock(coarse_width, CONTEXT_DIM)
        self.coarse_out = ResidualBlock(coarse_width, CONTEXT_DIM)
        self.attention = SelfAttention(coarse_width)
        self.down_to_middle = nn.Conv2d(width, middle_width, 2, stride=2)
        self.down_to_coarse = nn.Conv2d(middle_width, coarse_width, 2, stride=2)
        self.up_to_middle = Upsample(coarse_width, middle_width)
        self.up_to_fine = Upsample(middle_width, width)
        self.head = _Head(width)
        self.early_up = Upsample(middle_width, width)
        self.early_head = _Head(width)

    def forward(
        self, noisy: Tensor, sigma: Tensor, condition_ids: Tensor, boxes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the final prediction, and an early one with a local receptive field."""
        context = self.context(sigma, condition_ids)
        x = noisy * (1 + sigma.view(-1, 1, 1, 1) ** 2).rsqrt()
        fine = self.stem(x) + self.position_embedding.to(x.dtype)
        if self.box_embedding:
            fine = self.box_embedding(fine, boxes)
        fine = self.fine_in(fine, context)
        middle = self.middle_in(self.down_to_middle(_pad_to_even(fine)), context)
        early = self.early_head(_add_skip(fine, self.early_up(middle)), x, context)

        coarse = self.coarse_in(self.down_to_coarse(_pad_to_even(middle)), context)
        coarse = self.coarse_out(self.attention(coarse), context)
        middle = self.middle_out(_add_skip(middle, self.up_to_middle(coarse)), context)
        fine = self.fine_out(_add_skip(fine, self.up_to_fine(middle)), context)
        return self.head(fine, x, context), early

    def compute_losses(
        self, latents: Tensor, condition_ids: Tensor, boxes: Tensor
    ) -> dict[str, Tensor]:
        """Return both predictions' weighted squared errors, at stratified log-normal sigmas."""
        count = len(latents)
        quantiles = (torch.arange(count) + torch.rand(count).clamp(1e-3, 1 - 1e-3)) / count
        sigma = (0.8 + 1.1 * torch.special.ndtri(quantiles)).exp().to(latents.device)
        final, early = self(_add_noise(latents, sigma), sigma, condition_ids, boxes)
        box_weights = compute_box_weights(boxes, latents, BOX_LOSS_WEIGHT)
        sigma_weights = 1 + 1 / (sigma**2 + 0.1)

        def compute_loss(prediction: Tensor, weight: float) -> Tensor:
            errors = (box_weights * (prediction - latents).square()).mean((1, 2, 3))
            return (weight * errors * sigma_weights).mean()

        return {"final": compute_loss(final, 1), "early": compute_loss(early, 0.3)}

    def sample(
        self, noise: Tensor, condition_ids: Tensor, boxes: Tensor, steps: int, guidance: float
    ) -> Tensor:
        """Sample latents with a second-order multistep solver, as in DPM-Solver++."""
        ratio = (SIGMA_MIN / SIGMA_MAX) ** (1 / (steps - 1))
        noisy = self.mean + SIGMA_MAX * noise
        previous = None
        for step in range(steps):
            sigma = noise.new_full((1,), SIGMA_MAX * ratio**step)
            final, early = self(noisy, sigma, condition_ids, boxes)
            # The early prediction lacks global coherence, so guidance extrapolates away from it.
            clean = final + guidance * (final - early)
            target = clean if previous is None else 1.5 * clean - 0.5 * previous
            noisy = target + ratio * (noisy - target)
            previous = clean
        return clean

    @torch.no_grad()
    def noise_and_denoise(self, latents: Tensor, condition_ids: Tensor, boxes: Tensor) -> Tensor:
        """Add noise to `latents` and denoise them in one step, which leaves this model's errors."""
        sigma = (0.2 + 0.5 * torch.randn(len(latents), device=latents.device)).exp()
        return self(_add_noise(latents, sigma), sigma, condition_ids, boxes)[0]

    def get_adam_modules(self) -> list[nn.Module]:
        """Return the embedding, modulation and output layers, for which Muon is unsuitable."""
        modulations = [
            block.modulation for block in self.children() if isinstance(block, ResidualBlock)
        ]
        return [self.context, self.head, self.early_head, *filter(None, modulations)]


class _ContextEmbedding(nn.Module):
    """Embeds the noise level, the class and the cluster as [n, CONTEXT_DIM]."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.noise_embedding = nn.Linear(16, CONTEXT_DIM)
        self.class_embedding = nn.Embedding(class_count, CONTEXT_DIM)
        self.cluster_embedding = nn.Embedding(MAX_CLUSTERS, CONTEXT_DIM)
        self.out = nn.Linear(CONTEXT_DIM, CONTEXT_DIM)
        nn.init.normal_(self.class_embedding.weight, std=0.5)
        nn.init.normal_(self.cluster_embedding.weight, std=0.5)

    def forward(self, sigma: Tensor, condition_ids: Tensor) -> Tensor:
        angles = sigma.log()[:, None] * 2 ** torch.linspace(-2, 1.5, 8, device=sigma.device)
        x = self.noise_embedding(torch.cat([angles.sin(), angles.cos()], dim=1))
        class_ids, cluster_ids = condition_ids.unbind(1)
        x = x + self.class_embedding(class_ids) + self.cluster_embedding(cluster_ids)
        return F.silu(self.out(F.silu(x)))


class _Head(nn.Module):
    """Projects features to a latent, and adds the noisy input with a learned per-channel gain."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.out = zero_initialize(nn.Conv2d(width, LATENT_CHANNELS, 1))
        self.skip_gain = zero_initialize(nn.Linear(CONTEXT_DIM, LATENT_CHANNELS))

    def forward(self, features: Tensor, x: Tensor, context: Tensor) -> Tensor:
        return self.out(features) + x * self.skip_gain(context)[:, :, None, None]


def _add_noise(latents: Tensor, sigma: Tensor) -> Tensor:
    return latents + sigma.view(-1, 1, 1, 1) * torch.randn_like(latents)


def _pad_to_even(x: Tensor) -> Tensor:
    rows, columns = x.shape[2:]
    return F.pad(x, (0, columns % 2, 0, rows % 2)) if rows % 2 or columns % 2 else x


def _add_skip(skip: Tensor, upsampled: Tensor) -> Tensor:
    return skip + upsampled[:, :, : skip.shape[2], : skip.shape[3]]
