"""A robust smoothing spline whose cutoff frequency follows the local acceleration.

No fixed cutoff measures path length: a high one counts jitter while a tool is slow, and a low one
shortens fast movements. With the penalty `|acceleration|^2 / w^4`, a spline has the gain
`1 / (1 + (frequency / w)^4)`, and its bias is of the order of `acceleration / w^2`. So each knot
gets the `w` at which that bias matches the detector's jitter.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from scipy.interpolate import BSpline, make_interp_spline
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.stats import norm

from surgsynth.tracking.observations import FloatArray

MIN_SAMPLE_COUNT = 4
MIN_CUTOFF = 0.2
"""In Hz, for a tool at rest or at constant velocity."""
BIAS_TO_JITTER = 0.85
ACCELERATION_WINDOW_SECONDS = 0.06
OUTLIER_RATIO = 4
"""A sample has half its weight at this multiple of the jitter, or of its neighbors' residuals."""
NEIGHBOR_COUNT = 9
MAX_CURVED_GAP = 4.5
"""In sample periods."""
KNOTS_PER_CYCLE = 5
ITERATION_COUNT = 8
DEGREE = 3


def estimate_jitter(times: FloatArray, positions: FloatArray) -> float:
    """Estimate the standard deviation of the noise in each coordinate of `positions` [n, 2].

    Third divided differences cancel motion at constant acceleration, for any timestamps.
    """
    windows = sliding_window_view(times, MIN_SAMPLE_COUNT)
    weights = 1 / (windows[:, :, None] - windows[:, None] + np.eye(MIN_SAMPLE_COUNT)).prod(2)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    differences = sliding_window_view(positions, MIN_SAMPLE_COUNT, 0) @ weights[..., None]
    return float(np.median(np.abs(differences)) / norm.ppf(0.75))


def fit_trajectory(
    times: FloatArray, positions: FloatArray, jitter: float, max_cutoff: float
) -> BSpline:
    """Fit `positions` [n, 2] at increasing `times`, with a cutoff of at most `max_cutoff` Hz."""
    trajectory = _fit_spline(times, positions, jitter, max_cutoff)
    intervals = np.diff(times)
    period = np.median(intervals)
    gap_indices = np.flatnonzero(intervals > MAX_CURVED_GAP * period)
    if not len(gap_indices):
        return trajectory
    # A spline overshoots if the tool stops within a gap. Refit, with a straight line across each.
    gap_times = [
        np.arange(times[index] + period, times[index + 1] - period / 2, period)
        for index in gap_indices
    ]
    all_times = np.sort(np.concatenate([times, *gap_times]))
    all_positions = make_interp_spline(times, trajectory(times), k=1)(all_times)
    all_positions[all_times.searchsorted(times)] = positions
    return _fit_spline(all_times, all_positions, jitter, max_cutoff)


def _fit_spline(
    times: FloatArray, positions: FloatArray, jitter: float, max_cutoff: float
) -> BSpline:
    """Solve a penalized B-spline (P-spline), and update its weights and cutoffs, in turn."""
    duration = times[-1] - times[0]
    interval_count = math.ceil(duration * max_cutoff * KNOTS_PER_CYCLE)
    spacing = duration / interval_count
    knots = times[0] + spacing * np.arange(-DEGREE, interval_count + DEGREE + 1)
    basis = BSpline.design_matrix(times, knots, DEGREE, extrapolate=True)
    shape = (interval_count + 1, interval_count + DEGREE)
    second_derivative = sparse.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=shape).tocsr()
    second_derivative /= spacing**2
    samples_per_knot = spacing / np.median(np.diff(times))

    weights = np.ones((len(times), 1))
    cutoffs = np.full((interval_count + 1, 1), max_cutoff)
    for _ in range(ITERATION_COUNT):
        penalties = samples_per_knot / (2 * np.pi * cutoffs) ** 4
        system = basis.T @ (basis * weights) + second_derivative.T @ (second_derivative * penalties)
        bands = [np.pad(system.diagonal(offset), (0, offset)) for offset in range(DEGREE + 1)]
        coefficients = solveh_banded(bands, basis.T @ (positions * weights), lower=True)

        weights = _compute_robust_weights(positions - basis @ coefficients, jitter)
        power = np.square(second_derivative @ coefficients).sum(1, keepdims=True)
        acceleration = gaussian_filter1d(power, ACCELERATION_WINDOW_SECONDS / spacing, 0) ** 0.5
        cutoffs = np.sqrt(acceleration / (BIAS_TO_JITTER * jitter)) / (2 * np.pi)
        cutoffs = cutoffs.clip(MIN_CUTOFF, max_cutoff)
    return BSpline(knots, coefficients, DEGREE)


def _compute_robust_weights(residuals: FloatArray, jitter: float) -> FloatArray:
    """Return [n, 1]. Where most residuals are large, the tool is fast, and none is an outlier."""
    distances = np.linalg.norm(residuals, axis=1)
    scales = np.maximum(jitter, median_filter(distances, NEIGHBOR_COUNT, mode="mirror"))
    return 1 / (1 + (distances / (OUTLIER_RATIO * scales))[:, None] ** 4)
