"""A sliced Wasserstein loss on colors and 3x3 patches, which needs no discriminator.

Each filter response is ranked within a large sample of generated images. Ranking it within one
small batch would pull every image towards the mean image.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.translation.methods.residual_unet.crops import Crops

FILTER_COUNT = 32
COLOR_FILTER_COUNT = 12
STRIDES = (4, 2, 1)
QUANTILE_COUNT = 256
MIN_TISSUE_COVERAGE = 0.95
QUANTILE_UPDATE_INTERVAL = 8


class SlicedWassersteinLoss(nn.Module):
    filters: Tensor
    quantiles: Tensor
    """[2, filters x scales, QUANTILE_COUNT]: of the generated images, and of the real ones."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filters", torch.zeros(FILTER_COUNT, 3, 3, 3))
        quantiles = torch.zeros(2, FILTER_COUNT * len(STRIDES), QUANTILE_COUNT)
        self.register_buffer("quantiles", quantiles)

    def forward(
        self, fake: Crops, step_index: int, sample_populations: Callable[[], Sequence[Crops]]
    ) -> Tensor:
        """`sample_populations` returns a large batch of generated images, and one of real ones."""
        if step_index % QUANTILE_UPDATE_INTERVAL == 0:
            with torch.no_grad():
                self.filters.copy_(_sample_filters())
                quantiles = [self._estimate_quantiles(crops) for crops in sample_populations()]
                self.quantiles.copy_(torch.stack(quantiles))
        fake_quantiles, real_quantiles = self.quantiles
        responses = self._compute_responses(fake)
        ranks = torch.searchsorted(fake_quantiles, responses.detach()).clamp_max(QUANTILE_COUNT - 1)
        scale = self.quantiles.std(2, keepdim=True).sum(0) + 1e-3
        return ((responses - real_quantiles.gather(1, ranks)) / scale).abs().mean()

    def _estimate_quantiles(self, crops: Crops) -> Tensor:
        # NumPy sorts many times as fast as PyTorch does on a CPU.
        responses = np.sort(self._compute_responses(crops).cpu().numpy())
        indices = (2 * np.arange(QUANTILE_COUNT) + 1) * responses.shape[1] // (2 * QUANTILE_COUNT)
        return torch.from_numpy(responses[:, indices])

    def _compute_responses(self, crops: Crops) -> Tensor:
        """Return [filters x scales, positions], for the positions that lie on tissue."""
        images = crops.images
        rows, columns = (length // STRIDES[0] - 2 for length in images.shape[2:])
        pyramid = []
        with torch.autocast(images.device.type, enabled=False):
            for stride in STRIDES:
                responses = F.conv2d(images.float(), self.filters, stride=stride)
                pyramid.append(responses[..., :rows, :columns].transpose(0, 1).flatten(1))
                images = F.avg_pool2d(images, 2)
        coverage = F.avg_pool2d(crops.tissue, 3 * STRIDES[0], STRIDES[0]).flatten()
        return torch.cat(pyramid)[:, coverage >= MIN_TISSUE_COVERAGE * coverage.max()]


def _sample_filters() -> Tensor:
    """Separate chroma from luminance and texture from color, since the latter would dominate."""
    filters = torch.randn(FILTER_COUNT, 3, 3, 3)
    luminance = filters.mean(1, keepdim=True)
    group = torch.arange(FILTER_COUNT).view(-1, 1, 1, 1) % 4  # 0: chroma only; 2: luminance only
    filters = luminance * (group != 0) + (filters - luminance) * (group != 2)
    colors, textures = filters.tensor_split([COLOR_FILTER_COUNT])
    textures = textures - textures.mean((2, 3), keepdim=True)
    return torch.cat([colors[..., :1, :1].expand_as(colors), textures])
