import numpy as np
import pytest
from scipy.stats import binomtest

from surgsynth.metrics.agreement import (
    compute_cohen_kappa,
    compute_fleiss_kappa,
    compute_wilson_interval,
)


def expand_to_pairs(table):
    return [cell for cell, count in np.ndenumerate(table) for _ in range(count)]


def test_cohen_kappa_matches_published_value():
    """Cohen, 1968, Table 1."""
    table = [[88, 14, 18], [10, 40, 10], [2, 6, 12]]
    assert compute_cohen_kappa(expand_to_pairs(table), 3, False) == pytest.approx(0.492, abs=5e-4)


def test_weighted_kappa_matches_published_values():
    """Stuart, 1953. The kappas are those in the documentation of R's irr package."""
    table = [[1520, 266, 124, 66], [234, 1512, 432, 78], [117, 362, 1772, 205], [36, 82, 179, 492]]
    assert compute_cohen_kappa(expand_to_pairs(table), 4, False) == pytest.approx(0.595, abs=5e-4)
    assert compute_cohen_kappa(expand_to_pairs(table), 4, True) == pytest.approx(0.702, abs=5e-4)
    assert compute_fleiss_kappa(expand_to_pairs(table), 4, True) == pytest.approx(0.702, abs=5e-4)


def test_fleiss_kappa_matches_wikipedia_example():
    counts = [[0, 0, 0, 0, 14], [0, 2, 6, 4, 2], [0, 0, 3, 5, 6], [0, 3, 9, 2, 0], [2, 2, 8, 1, 1]]
    counts += [[7, 7, 0, 0, 0], [3, 2, 6, 3, 0], [2, 5, 3, 2, 2], [6, 5, 2, 1, 0], [0, 2, 2, 3, 7]]
    items = [np.repeat(range(5), item_counts) for item_counts in counts]
    assert compute_fleiss_kappa([*items, [3]], 5, False) == pytest.approx(0.210, abs=5e-4)


def test_undefined_kappa_is_none():
    assert compute_cohen_kappa([], 2, False) is None
    assert compute_cohen_kappa([(1, 1), (1, 1)], 2, False) is None
    assert compute_fleiss_kappa([[0], [1]], 2, False) is None
    assert compute_fleiss_kappa([[1, 1]], 5, True) is None


def test_wilson_interval_matches_published_value_and_scipy():
    """Newcombe, 1998, Table II."""
    assert compute_wilson_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=5e-5)
    for successes in (0, 3, 20):
        expected = binomtest(successes, 20).proportion_ci(method="wilson")
        assert compute_wilson_interval(successes / 20, 20) == pytest.approx(tuple(expected))
