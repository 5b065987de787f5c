"""Losses for what a translation must keep: shapes, edges, shadows and instruments."""

import torch
from torch import Tensor

from surgsynth.metrics.structure import (
    apply_gaussian_blur,
    compute_luminance,
    compute_structure_correlation,
)

MIN_STRUCTURE_CORRELATION = 0.9
"""The structure loss is steeper below this, or a large domain gap would reward new shapes."""
EDGE_STD = 1.5
SHADOW_STD = 6
MIN_EDGE_CONTRAST = 0.92
MIN_SHADOW_CONTRAST = 0.55
"""The fractions of the input's contrast below which the output is penalized."""


def compute_structure_loss(outputs: Tensor, inputs: Tensor) -> Tensor:
    """Penalize changes of shape and of illumination."""
    correlation = compute_structure_correlation(outputs, inputs).mean()
    illumination_change = apply_gaussian_blur(compute_luminance(outputs - inputs), 4)
    return (
        (1 - correlation)
        + 10 * (MIN_STRUCTURE_CORRELATION - correlation).relu()
        + 0.3 * illumination_change.abs().mean()
    )


def compute_gray_loss(outputs: Tensor, inputs: Tensor) -> Tensor:
    """Penalize a change of hue in gray regions, which stand in for steel if there is no matte."""
    residual = outputs - inputs
    chroma = inputs.amax(1, keepdim=True) - inputs.amin(1, keepdim=True)
    gray_weight = (1.5 - 10 * chroma).clamp(0, 1)
    return (gray_weight * (residual - compute_luminance(residual))).abs().mean()


def compute_contrast_loss(outputs: Tensor, inputs: Tensor, tissue: Tensor) -> Tensor:
    """Penalize faded edges and faded shadows, to which a correlation is blind."""
    shadow_weights = (apply_gaussian_blur(tissue, SHADOW_STD) > 0.97).float()
    edge_gain = _compute_gradient_gain(outputs, inputs, EDGE_STD, torch.ones_like(tissue))
    shadow_gain = _compute_gradient_gain(outputs, inputs, SHADOW_STD, shadow_weights)
    return (MIN_EDGE_CONTRAST - edge_gain).relu() + (MIN_SHADOW_CONTRAST - shadow_gain).relu()


def compute_halo_loss(residual: Tensor, tissue: Tensor) -> Tensor:
    """Make the residual smooth across the outlines of instruments, where it would draw a rim."""
    nearness = apply_gaussian_blur(tissue, 3)
    weights = 4 * nearness * (1 - nearness)
    errors = (residual - apply_gaussian_blur(residual, 5)).abs().mean(1, keepdim=True)
    return (weights * errors).mean()


def _compute_gradient_gain(outputs: Tensor, inputs: Tensor, std: float, weights: Tensor) -> Tensor:
    """Return the regression slope of the outputs' gradients on the inputs', or 1 without any."""
    with torch.autocast(inputs.device.type, enabled=False):
        output_gradients, input_gradients = (
            torch.cat(
                torch.gradient(apply_gaussian_blur(compute_luminance(x.float()), std), dim=(2, 3)),
                1,
            )
            for x in (outputs, inputs)
        )
        epsilon = (0.005 / std) ** 2
        covariance = (weights * input_gradients * output_gradients).mean()
        return (covariance + epsilon) / ((weights * input_gradients.square()).mean() + epsilon)
