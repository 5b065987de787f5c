"""Inter-rater agreement, and confidence intervals of rates.

Ratings are category indices. Both kappas are 1 - observed / expected disagreement, and are None
where that is undefined: if no item is rated twice, or only one category occurs. With `is_ordinal`,
disagreements have quadratic weights.
"""

from collections.abc import Collection, Sequence
from statistics import NormalDist, fmean

import numpy as np

_Z_95 = NormalDist().inv_cdf(0.975)


def compute_cohen_kappa(
    pairs: Sequence[tuple[int, int]], category_count: int, is_ordinal: bool
) -> float | None:
    """Return the kappa of two raters (Cohen, 1968), from one pair of ratings per item."""
    if not pairs:
        return None
    joint = np.zeros((category_count, category_count))
    np.add.at(joint, tuple(np.transpose(pairs)), 1 / len(pairs))
    weights = _compute_disagreement_weights(category_count, is_ordinal)
    return _compute_kappa((weights * joint).sum(), joint.sum(1) @ weights @ joint.sum(0))


def compute_fleiss_kappa(
    item_ratings: Sequence[Sequence[int]], category_count: int, is_ordinal: bool
) -> float | None:
    """Return Fleiss' kappa in Gwet's form, which allows any number of ratings per item."""
    repeated = [ratings for ratings in item_ratings if len(ratings) > 1]
    if not repeated:
        return None
    counts = np.array([np.bincount(ratings, minlength=category_count) for ratings in repeated])
    weights = _compute_disagreement_weights(category_count, is_ordinal)
    rater_counts = counts.sum(1)
    observed = (counts @ weights * counts).sum(1) / (rater_counts * (rater_counts - 1))
    marginal = (counts / rater_counts[:, None]).mean(0)
    return _compute_kappa(observed.mean(), marginal @ weights @ marginal)


def compute_wilson_interval(rate: float, count: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval.

    SciPy's version needs an integer number of successes, which a mean over readers is not.
    """
    correction = _Z_95**2 / count
    center = rate + correction / 2
    margin = (correction * rate * (1 - rate) + correction**2 / 4) ** 0.5
    return max(0, (center - margin) / (1 + correction)), min(
        1, (center + margin) / (1 + correction)
    )


def compute_effective_count(weights: Collection[int]) -> float:
    """Return Kish's effective sample size, which is `len(weights)` for equal weights."""
    return sum(weights) ** 2 / sum(weight**2 for weight in weights)


def compute_weighted_sd(values: Sequence[float], weights: Sequence[int]) -> float | None:
    """Return the weighted sample SD, which is `statistics.stdev` for equal weights."""
    if len(values) < 2:
        return None
    mean = fmean(values, weights)
    variance = fmean([(value - mean) ** 2 for value in values], weights)
    return float(np.sqrt(variance * len(values) / (len(values) - 1)))


def _compute_disagreement_weights(category_count: int, is_ordinal: bool) -> np.ndarray:
    differences = np.subtract.outer(np.arange(category_count), np.arange(category_count))
    return np.square(differences) if is_ordinal else (differences != 0).astype(int)


def _compute_kappa(observed: float, expected: float) -> float | None:
    return float(1 - observed / expected) if expected > 1e-12 else None
