"""Augmentation that reduces memorization of small datasets, by mixing pairs of latents.

Two latents are joined along a line where they agree, provided that the replaced half has the same
content in other positions: for example, one frame's upper tool with another's lower tool. A latent
with no such line is unchanged.
"""

import math

import torch
from torch import Tensor

LINE_COUNT = 32
# Both limits are mean squared differences, relative to the one between the two latents' halves.
MAX_BOUNDARY_ERROR = 1.0
"""Along the line."""
MAX_MEAN_CHANGE = 0.03
"""Between the means of the removed half and the inserted half. It preserves the tool count."""


def mix_latents(latents: Tensor, candidates: Tensor, is_allowed: Tensor) -> Tensor:
    """Mix each of [n, channels, rows, columns] with the best of m `candidates`.

    `is_allowed` is an [n, m] mask of the pairs that may be mixed.
    """
    cells = latents.flatten(2).permute(2, 0, 1)
    candidate_cells = candidates.flatten(2).permute(2, 0, 1)
    distances = torch.cdist(cells, candidate_cells).square()  # [cells, n, m]
    offsets = _sample_line_offsets(*latents.shape[2:]).to(latents.device)  # [lines, cells]
    half = torch.sigmoid(4 * offsets)
    boundary = torch.exp(-offsets.square())

    # The minimum over both halves: if either is equal in both latents, the mix is not new.
    novelty = torch.minimum(_average_over(half, distances), _average_over(1 - half, distances))
    change = torch.cdist(_average_over(half, cells), _average_over(half, candidate_cells)).square()
    errors = (_average_over(boundary, distances) + 1) / novelty  # [lines, n, m]
    errors = errors.where(is_allowed & (change < MAX_MEAN_CHANGE * novelty), math.inf)
    min_errors, best = errors.transpose(0, 1).flatten(1).min(1)
    weights = half[best // len(candidates)] * (min_errors < MAX_BOUNDARY_ERROR)[:, None]
    return latents.lerp(candidates[best % len(candidates)], weights.view(-1, 1, *latents.shape[2:]))


def _average_over(masks: Tensor, values: Tensor) -> Tensor:
    """Average [cells, ...] `values` under each of [lines, cells] soft `masks`."""
    return torch.einsum("sc,c...->s...", masks / masks.sum(1, keepdim=True), values)


def _sample_line_offsets(rows: int, columns: int) -> Tensor:
    """Return each cell's signed distance from random lines through the frame's central region."""
    cells = torch.cartesian_prod(torch.arange(rows) + 0.5, torch.arange(columns) + 0.5)
    points = (0.35 + 0.3 * torch.rand(LINE_COUNT, 1, 2)) * torch.tensor([rows, columns])
    angles = 2 * math.pi * torch.rand(LINE_COUNT, 1)
    return ((cells - points) * torch.stack([angles.sin(), angles.cos()], dim=-1)).sum(-1)
