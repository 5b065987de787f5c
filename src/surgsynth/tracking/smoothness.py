"""The smoothness of one movement, from its speed at `sample_rate` Hz. Higher is smoother.

The definitions and constants are those of github.com/siva82kb/SPARC, by the first author of
Balasubramanian et al., "On the analysis of movement smoothness", 2015.
"""

import math

import numpy as np

from surgsynth.tracking.observations import FloatArray

PADDING_LEVEL = 4
MAX_FREQUENCY = 10.0
MIN_AMPLITUDE = 0.05


def compute_log_dimensionless_jerk(speeds: FloatArray, sample_rate: float) -> float | None:
    """Return -ln(duration^3 / peak speed^2 * integral of speed''^2), or None if that is 0."""
    duration = len(speeds) / sample_rate
    integral = np.square(np.diff(speeds, 2) * sample_rate**2).sum() / sample_rate
    return -math.log(duration**3 / speeds.max() ** 2 * integral) if integral else None


def compute_spectral_arc_length(speeds: FloatArray, sample_rate: float) -> float:
    """Return minus the length of the normalized spectrum, up to its last significant frequency."""
    length = 2 ** (math.ceil(math.log2(len(speeds))) + PADDING_LEVEL)
    is_in_band = np.fft.rfftfreq(length, 1 / sample_rate) <= MAX_FREQUENCY
    spectrum = np.abs(np.fft.rfft(speeds, length))[is_in_band]
    spectrum /= spectrum.max()
    step_count = np.flatnonzero(spectrum >= MIN_AMPLITUDE)[-1]
    return -float(np.hypot(1 / step_count, np.diff(spectrum[: step_count + 1])).sum())
