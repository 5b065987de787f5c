import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric
from torch_fidelity.metric_kid import kid_features_to_metric
from torch_fidelity.metric_prc import calculate_precision_recall_full

from surgsynth.metrics.distribution_distances import (
    compute_frechet_distance,
    compute_kernel_distance,
)
from surgsynth.metrics.jackknife import compute_jackknife_margins
from surgsynth.metrics.nearest_neighbors import compute_nearest_distances
from surgsynth.metrics.prdc import compute_prdc


def sample_features(seed, count, dimensions):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, dimensions)) @ rng.normal(size=(dimensions, dimensions))


def test_frechet_distance_matches_the_textbook_formula():
    a = sample_features(0, 200, 8)
    b = sample_features(1, 150, 8) + 1
    a_covariance = np.cov(a.T)
    b_covariance = np.cov(b.T)
    trace_term = np.trace(
        a_covariance + b_covariance - 2 * scipy.linalg.sqrtm(a_covariance @ b_covariance).real
    )
    expected = np.square(a.mean(0) - b.mean(0)).sum() + trace_term
    assert compute_frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected)


@given(st.integers(0, 999), st.integers(2, 40), st.integers(2, 64), st.floats(-3, 3))
def test_frechet_distance_of_shifted_set_is_squared_shift(seed, count, width, shift):
    a = torch.tensor(sample_features(seed, count, width))
    assert compute_frechet_distance(a, a + shift) == pytest.approx(width * shift**2, abs=1e-6)


def test_kernel_distance_matches_its_definition():
    a = sample_features(0, 7, 5)
    b = sample_features(1, 4, 5)

    def average_kernel(xs, ys):
        pairs = [(x, y) for x in xs for y in ys if not np.array_equal(x, y)]
        return np.mean([(x @ y / 5 + 1) ** 3 for x, y in pairs])

    expected = average_kernel(a, a) + average_kernel(b, b) - 2 * average_kernel(a, b)
    assert compute_kernel_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected)


def test_nearest_distances_are_mean_absolute_differences():
    frames = torch.tensor([0, 10, 50], dtype=torch.uint8).view(3, 1, 1).expand(3, 4, 6)
    assert compute_nearest_distances(frames + 2, frames).tolist() == [2, 2, 2]
    assert compute_nearest_distances(frames, frames, rank=2).tolist() == [10, 10, 40]


def test_fid_kid_precision_and_recall_match_torch_fidelity():
    torch.manual_seed(0)
    fake = torch.randn(300, 12).double() * 1.2 + 0.3
    real = torch.randn(300, 12).double()
    options = {"verbose": False, "rng_seed": 0}
    expected = fid_statistics_to_metric(*map(fid_features_to_statistics, (fake, real)), False)
    expected |= kid_features_to_metric(fake, real, kid_subsets=1, kid_subset_size=300, **options)
    assert compute_frechet_distance(fake, real) == pytest.approx(
        expected["frechet_inception_distance"]
    )
    assert compute_kernel_distance(fake, real) == pytest.approx(
        expected["kernel_inception_distance_mean"]
    )
    metrics = compute_prdc(fake, real)
    expected = calculate_precision_recall_full(fake, real, neighborhood=5)
    assert (metrics["precision"], metrics["recall"]) == pytest.approx(expected)


def test_mode_collapse_halves_coverage_and_keeps_density():
    torch.manual_seed(0)
    mode_offsets = 20 * (torch.arange(1200) % 2)[:, None]
    real, fake = torch.randn(2, 1200, 8) + mode_offsets
    same = compute_prdc(fake, real)
    collapsed = compute_prdc(fake[::2], real)
    assert (same["density"], same["coverage"]) == pytest.approx((1, 1 - 2**-5), abs=0.06)
    assert (collapsed["density"], collapsed["coverage"]) == pytest.approx((1, 0.5), abs=0.06)


def test_jackknife_intervals_have_nominal_coverage():
    torch.manual_seed(0)

    def compute_metrics(a, b):
        return {"distance": compute_kernel_distance(a, b)}

    trials = [(torch.randn(100, 4) + 0.7, torch.randn(100, 4)) for _ in range(200)]
    distances = np.array([compute_kernel_distance(*trial) for trial in trials])
    margins = np.array(
        [compute_jackknife_margins(compute_metrics, *trial)["distance"] for trial in trials]
    )
    assert 0.9 <= np.mean(abs(distances - distances.mean()) < margins) < 0.995
