"""The motion metrics of each track."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.ndimage import find_objects, label

from surgsynth.tracking.observations import FloatArray
from surgsynth.tracking.results import ToolMotion
from surgsynth.tracking.smoothness import (
    compute_log_dimensionless_jerk,
    compute_spectral_arc_length,
)
from surgsynth.tracking.tracks import Track

SAMPLE_RATE = 60
"""In Hz. Trajectories are resampled, so that no metric of one tool depends on the frame times."""
MIN_MOVEMENT_SECONDS = 0.1
MIN_PEAK_RATIO = 2
"""A movement's peak speed is at least this multiple of the idle speed."""
MIN_SHARED_SECONDS = 1.0


def measure_motion(
    track: Track, tracks: Sequence[Track], scale: float, idle_speed: float
) -> ToolMotion:
    """Measure `track`, in units of which a pixel is `scale`. Its partner is one of `tracks`."""
    path_length = 0.0
    speed_profiles = []
    accelerations = []
    for start, end, trajectory in track.segments:
        times = np.arange(start, end, 1 / SAMPLE_RATE)
        steps = np.diff(trajectory(np.append(times, end)), axis=0)
        path_length += scale * float(np.linalg.norm(steps, axis=1).sum())
        speed_profiles.append(scale * np.linalg.norm(trajectory(times, 1), axis=1))
        accelerations.append(scale * np.linalg.norm(trajectory(times, 2), axis=1))
    speeds = np.concatenate(speed_profiles)
    movements = [
        movement for profile in speed_profiles for movement in _find_movements(profile, idle_speed)
    ]
    time_in_view = sum(end - start for start, end, _ in track.segments)
    partner = _find_partner(track, tracks)
    disparities = track.points["disparity"][~np.isnan(track.points["disparity"])]
    return ToolMotion(
        track=track.name,
        class_name=track.class_name,
        time_in_view=time_in_view,
        segments=len(track.segments),
        filled_fraction=float(np.isnan(track.points["score"]).mean()),
        jitter=scale * track.jitter,
        path_length=path_length,
        mean_speed=path_length / time_in_view,
        peak_speed=float(speeds.max()),
        mean_acceleration=float(np.concatenate(accelerations).mean()),
        idle_time=time_in_view * float(np.mean(speeds < idle_speed)),
        movements=len(movements),
        log_dimensionless_jerk=_average_movements(compute_log_dimensionless_jerk, movements),
        spectral_arc_length=_average_movements(compute_spectral_arc_length, movements),
        partner=partner.name if partner else None,
        mean_distance=scale * _compute_mean_distance(track, partner) if partner else None,
        velocity_correlation=_correlate_speeds(track, partner, idle_speed / scale)
        if partner
        else None,
        median_disparity=float(np.median(disparities)) if len(disparities) else None,
    )


def _find_movements(speeds: FloatArray, idle_speed: float) -> list[FloatArray]:
    """Return the speed profile of each movement: a run of samples that are not idle."""
    runs = (speeds[run] for run in find_objects(label(speeds >= idle_speed)[0]))
    return [
        run
        for run in runs
        if len(run) >= MIN_MOVEMENT_SECONDS * SAMPLE_RATE
        and run.max() >= MIN_PEAK_RATIO * idle_speed
    ]


def _average_movements(
    metric: Callable[[FloatArray, float], float | None], movements: Sequence[FloatArray]
) -> float | None:
    """Weight by duration. Over a whole recording, smoothness would mostly measure its length."""
    results = [(metric(speeds, SAMPLE_RATE), len(speeds)) for speeds in movements]
    values = [value for value, _ in results if value is not None]
    weights = [weight for value, weight in results if value is not None]
    return float(np.average(values, weights=weights)) if values else None


def _find_partner(track: Track, tracks: Sequence[Track]) -> Track | None:
    """Return the track that shares the most frames with `track`, unless they are too few."""
    others = (other for other in tracks if other is not track)
    partner = max(others, key=lambda other: len(track.find_shared_points(other)[0]), default=None)
    times = track.points["time"][track.find_shared_points(partner)[0]] if partner else []
    return partner if len(times) and np.ptp(times) >= MIN_SHARED_SECONDS else None


def _select_shared(track: Track, partner: Track, field: str) -> tuple[FloatArray, FloatArray]:
    indices, partner_indices = track.find_shared_points(partner)
    return track.points[field][indices], partner.points[field][partner_indices]


def _compute_mean_distance(track: Track, partner: Track) -> float:
    offsets = np.subtract(*_select_shared(track, partner, "position"))
    return float(np.linalg.norm(offsets, axis=1).mean())


def _correlate_speeds(track: Track, partner: Track, idle_speed: float) -> float | None:
    """Return Pearson's r, or None if either tool is always idle or has a constant speed."""
    speeds = np.array(_select_shared(track, partner, "speed"))
    is_defined = (speeds.max(1) >= idle_speed) & (np.ptp(speeds, axis=1) > 0)
    return float(np.corrcoef(speeds[0], speeds[1])[0, 1]) if is_defined.all() else None
