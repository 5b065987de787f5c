"""The difference between two arms of an experiment, each run with several seeds."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from scipy.stats import t as student_t
from scipy.stats import ttest_ind

MIN_RANGE = 1e-9
"""Scores that differ by less than this differ only by rounding error."""


@dataclass(frozen=True)
class ArmDifference:
    """A two-sided t-test between the scores of two arms.

    Attributes:
        real: One score per seed, for training on real frames only.
        augmented: One score per seed, for training on real and synthetic frames.
        difference: The mean of `augmented` minus the mean of `real`.
        low: The lower bound of the 95% confidence interval of `difference`. It covers seeds,
            and after `add_cluster_variance` also the choice of scored frames.
        high: Its upper bound.
        p: The p-value. `low`, `high` and `p` are None if neither arm has variance, or if the
            labels are all in one cluster.
        seed_low: The lower bound of Welch's interval, which covers only seeds.
        seed_high: Its upper bound.
        seed_p: Its p-value. All three are None if neither arm has variance.
    """

    real: list[float]
    augmented: list[float]
    difference: float
    low: float | None
    high: float | None
    p: float | None
    seed_low: float | None
    seed_high: float | None
    seed_p: float | None

    @classmethod
    def from_scores(cls, real: Sequence[float], augmented: Sequence[float]) -> "ArmDifference":
        """Run Welch's test on at least two scores per arm."""
        difference = fmean(augmented) - fmean(real)
        if max(np.ptp(real), np.ptp(augmented)) < MIN_RANGE:
            return cls(list(real), list(augmented), difference, None, None, None, None, None, None)
        # SciPy warns of precision loss if one arm is constant, though the test is then valid.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            test = ttest_ind(augmented, real, equal_var=False)
        low, high = map(float, test.confidence_interval())
        p = float(test.pvalue)
        return cls(list(real), list(augmented), difference, low, high, p, low, high, p)

    def add_cluster_variance(
        self, replicates: Sequence[float], cluster_count: int
    ) -> "ArmDifference":
        """Widen the interval by the jackknife variance between clusters of scored frames.

        The variances add, with Satterthwaite's degrees of freedom. Both contain the interaction of
        seed and cluster, so the sum is conservative.

        Args:
            replicates: `difference` with each cluster left out in turn.
            cluster_count: The number of clusters with labels, which sets the degrees of freedom.
        """
        if self.seed_high is None or self.seed_p is None or cluster_count < 2:
            return replace(self, low=None, high=None, p=None)
        arms = self.real, self.augmented
        variances = np.array(
            [
                *(np.var(arm, ddof=1) / len(arm) for arm in arms),
                (len(replicates) - 1) * np.var(replicates),
            ]
        )
        sample_sizes = np.array([*map(len, arms), cluster_count])
        degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (sample_sizes - 1)).sum()
        standard_error = np.sqrt(variances.sum())
        margin = float(student_t.ppf(0.975, degrees_of_freedom) * standard_error)
        p = float(2 * student_t.sf(abs(self.difference) / standard_error, degrees_of_freedom))
        # With few seeds, the added degrees of freedom could outweigh the added variance.
        margin = max(margin, self.seed_high - self.difference)
        low, high = self.difference - margin, self.difference + margin
        return replace(self, low=low, high=high, p=max(p, self.seed_p))

    def format_interval(self) -> str:
        """Format the confidence interval, as in "+0.010 to +0.050"."""
        return _format_bounds(self.low, self.high)

    def format_seed_interval(self) -> str:
        """Format the confidence interval that covers only seeds."""
        return _format_bounds(self.seed_low, self.seed_high)

    def format_cells(self) -> list[str]:
        """Format each arm's mean ± SD, the difference, its interval and the p-value."""
        arms = (
            f"{fmean(arm):.3f} ± {np.std(arm, ddof=1):.3f}" for arm in (self.real, self.augmented)
        )
        p_value = "undefined" if self.p is None else f"{self.p:.2g}"
        return [*arms, f"{self.difference:+.3f}", self.format_interval(), p_value]


def _format_bounds(low: float | None, high: float | None) -> str:
    return "undefined" if low is None else f"{low:+.3f} to {high:+.3f}"
