"""Losses that more than one method uses."""

from torch import Tensor

CHROMA_WEIGHT = 3
"""Chroma errors are numerically small but conspicuous."""


def compute_color_loss(prediction: Tensor, target: Tensor, weights: Tensor | float = 1) -> Tensor:
    """Return the L1 loss of [n, 3, height, width] images, split into intensity and chroma.

    L = E|m| + 3 E|e - m|, where e = weights * (prediction - target) and m is its channel mean.
    """
    error = (prediction - target) * weights
    intensity_error = error.mean(1, keepdim=True)
    return intensity_error.abs().mean() + CHROMA_WEIGHT * (error - intensity_error).abs().mean()
