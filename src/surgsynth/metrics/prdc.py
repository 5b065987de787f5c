"""Precision and recall (Kynkäänniemi et al., 2019), and density and coverage (Naeem et al., 2020).

The manifold of a set is the union of balls around its vectors. Each ball's radius is the distance
to the vector's k-th nearest neighbor in that set, with k = `NEIGHBOR_COUNT`.
"""

import torch
from torch import Tensor

NEIGHBOR_COUNT = 5
_CHUNK_ROWS = 1024


def compute_prdc(fake: Tensor, real: Tensor) -> dict[str, float]:
    """Return the four metrics of two [n, dimensions] sets, each with n > `NEIGHBOR_COUNT`."""
    fake = fake.double()
    real = real.double()
    real_radii = _compute_knn_radii(real)
    fake_radii = _compute_knn_radii(fake)
    is_recalled = torch.zeros(len(real), dtype=torch.bool)
    is_covered = torch.zeros(len(real), dtype=torch.bool)
    chunk_ball_counts = []
    for rows, radii in zip(fake.split(_CHUNK_ROWS), fake_radii.split(_CHUNK_ROWS), strict=True):
        distances = torch.cdist(rows, real)
        is_in_real_ball = distances <= real_radii
        chunk_ball_counts.append(is_in_real_ball.sum(1))
        is_covered |= is_in_real_ball.any(0)
        is_recalled |= (distances <= radii[:, None]).any(0)
    ball_counts = torch.cat(chunk_ball_counts)
    per_sample = {
        "precision": ball_counts > 0,
        "recall": is_recalled,
        "density": ball_counts / NEIGHBOR_COUNT,
        "coverage": is_covered,
    }
    return {name: float(values.double().mean()) for name, values in per_sample.items()}


def _compute_knn_radii(features: Tensor) -> Tensor:
    radii = [
        torch.cdist(rows, features).topk(NEIGHBOR_COUNT + 1, largest=False).values[:, -1]
        for rows in features.split(_CHUNK_ROWS)
    ]
    return torch.cat(radii)
