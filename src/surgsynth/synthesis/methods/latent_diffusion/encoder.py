"""The fixed encoder: principal components of each cell's pixels and of its backbone features.

The features preserve thin needles and small rings, whose variance in pixel space is too low for
the diffusion model to reproduce.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.synthesis.methods.latent_diffusion.grid import Grid

PATCH_SIZE = 8
"""A cell's size in the encoder's input. It equals the stride of the backbone's second stage."""
PIXEL_CHANNELS = 16
FEATURE_CHANNELS = 24
LATENT_CHANNELS = PIXEL_CHANNELS + FEATURE_CHANNELS


class PcaEncoder(nn.Module):
    def __init__(self, grid: Grid, backbone_channels: int) -> None:
        super().__init__()
        self.grid = grid
        self.pixel_pca = _Pca(3 * PATCH_SIZE**2, PIXEL_CHANNELS, std=1.0)
        self.feature_pca = _Pca(backbone_channels, FEATURE_CHANNELS, std=1.2)

    def fit(self, batches: Iterable[Tensor], backbone: nn.Module) -> None:
        cells = [self._extract_cells(frames, backbone) for frames in batches]
        patches, features = map(torch.cat, zip(*cells, strict=True))
        self.pixel_pca.fit(patches.flatten(0, 2))
        self.feature_pca.fit(features.flatten(0, 2))

    @property
    def is_fitted(self) -> bool:
        return bool(self.pixel_pca.basis.any())

    def forward(self, frames: Tensor, backbone: nn.Module) -> Tensor:
        """Encode [n, 3, height, width] as [n, rows, columns, LATENT_CHANNELS]."""
        patches, features = self._extract_cells(frames, backbone)
        return torch.cat([self.pixel_pca(patches), self.feature_pca(features)], dim=-1)

    def resize(self, frames: Tensor) -> Tensor:
        """Pad `frames` to whole cells, and resample them to `PATCH_SIZE` pixels per cell."""
        frames = self.grid.pad(frames)
        cell_size = self.grid.cell_size
        if cell_size >= PATCH_SIZE:
            return F.avg_pool2d(frames, cell_size // PATCH_SIZE)
        return F.interpolate(frames, scale_factor=PATCH_SIZE // cell_size, mode="bilinear")

    def _extract_cells(self, frames: Tensor, backbone: nn.Module) -> tuple[Tensor, Tensor]:
        frames = self.resize(frames)
        patches = F.pixel_unshuffle(frames, PATCH_SIZE)
        return patches.movedim(1, -1), backbone(frames)[-1].movedim(1, -1)


class _Pca(nn.Module):
    """PCA with partial whitening. With full whitening, minor components dominate the structure."""

    mean: Tensor
    basis: Tensor

    def __init__(self, in_features: int, out_features: int, std: float) -> None:
        super().__init__()
        self.std = std
        self.register_buffer("mean", torch.zeros(in_features))
        self.register_buffer("basis", torch.zeros(in_features, out_features))

    def fit(self, vectors: Tensor) -> None:
        variances, directions = torch.linalg.eigh(vectors.T.cov().cpu().double())
        largest = slice(-self.basis.shape[1], None)
        stds = variances[largest].clamp_min(1e-6).sqrt()
        self.mean.copy_(vectors.mean(0))
        self.basis.copy_((directions[:, largest] * self.std / (stds * stds.mean()).sqrt()).float())

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) @ self.basis
