"""Structural similarity as correlation of band-passed luminance. Images are [n, 3, H, W]."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

# The pass band, in pixels. Finer detail is texture, and coarser variation is lighting.
FINE_SIGMA = 1.5
COARSE_SIGMA = 6.0


def compute_structure_correlation(first: Tensor, second: Tensor) -> Tensor:
    """Return [n] Pearson correlations. A constant image scores zero."""
    with torch.autocast(first.device.type, enabled=False):
        first_band = _apply_band_pass(first.float()).flatten(1)
        second_band = _apply_band_pass(second.float()).flatten(1)
        first_band = first_band - first_band.mean(1, keepdim=True)
        second_band = second_band - second_band.mean(1, keepdim=True)
        return F.cosine_similarity(first_band, second_band, eps=1e-3)


def compute_luminance(images: Tensor) -> Tensor:
    """Return BT.601 luma as [n, 1, height, width]."""
    weights = images.new_tensor([0.299, 0.587, 0.114]).view(3, 1, 1)
    return (images * weights).sum(1, keepdim=True)


def apply_gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    """Blur by matrix products, which are much faster than a long single-channel convolution."""
    vertical = _build_blur_matrix(images.size(2), sigma, images.device)
    horizontal = _build_blur_matrix(images.size(3), sigma, images.device)
    return vertical @ images @ horizontal.T


def _apply_band_pass(images: Tensor) -> Tensor:
    luminance = compute_luminance(images)
    return apply_gaussian_blur(luminance, FINE_SIGMA) - apply_gaussian_blur(luminance, COARSE_SIGMA)


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # the cached matrix is also used under autograd
def _build_blur_matrix(length: int, sigma: float, device: torch.device) -> Tensor:
    positions = torch.arange(length, device=device)
    distances = (positions[:, None] - positions).abs() / sigma
    weights = torch.exp(-(distances**2) / 2) * (distances <= 4)  # denormal tails are slow
    return weights / weights.sum(1, keepdim=True)
