"""Distances between two sets of feature vectors, each [n, dimensions] with n >= 2."""

import torch
from torch import Tensor

_CHUNK_ROWS = 1024


def compute_frechet_distance(first: Tensor, second: Tensor) -> float:
    """Return the Fréchet distance between Gaussians fitted to the sets (Heusel et al., 2017).

    d² = |m1 - m2|² + tr(C1) + tr(C2) - 2 tr(sqrt(C1 C2))

    With C1 = A'A and C2 = B'B, the last trace is the sum of the singular values of AB'. Unlike a
    matrix square root, this stays real when the covariances are singular.
    """
    first = first.cpu().double()
    second = second.cpu().double()
    first_root = _factorize_covariance(first)
    second_root = _factorize_covariance(second)
    mean_term = (first.mean(0) - second.mean(0)).square().sum()
    cross_term = torch.linalg.svdvals(first_root @ second_root.T).sum()
    distance = mean_term + first_root.square().sum() + second_root.square().sum() - 2 * cross_term
    return max(0.0, float(distance))


def compute_kernel_distance(first: Tensor, second: Tensor) -> float:
    """Return the squared maximum mean discrepancy over all pairs (KID; Bińkowski et al., 2018).

    MMD² = E k(x, x') + E k(y, y') - 2 E k(x, y), with k(x, y) = (x · y / dimensions + 1)³

    The estimator is unbiased, so it does not depend on n in expectation, and it can be negative.
    """
    first = first.cpu().double()
    second = second.cpu().double()

    def apply_kernel(dot_products: Tensor) -> Tensor:
        return (dot_products / first.shape[1] + 1) ** 3

    def sum_kernel(x: Tensor, y: Tensor) -> float:
        return sum(float(apply_kernel(rows @ y.T).sum()) for rows in x.split(_CHUNK_ROWS))

    def average_off_diagonal(x: Tensor) -> float:
        diagonal_sum = float(apply_kernel(x.square().sum(1)).sum())
        return (sum_kernel(x, x) - diagonal_sum) / (len(x) * (len(x) - 1))

    cross_term = 2 * sum_kernel(first, second) / (len(first) * len(second))
    return average_off_diagonal(first) + average_off_diagonal(second) - cross_term


def _factorize_covariance(features: Tensor) -> Tensor:
    """Return R such that R'R is the sample covariance."""
    return torch.linalg.qr((features - features.mean(0)) / (len(features) - 1) ** 0.5, "r").R
