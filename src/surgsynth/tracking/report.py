"""The HTML report of `track`."""

from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np

from surgsynth.data.sources import FrameSource
from surgsynth.detection.model import Detector
from surgsynth.reports.html import ReportImage, Section, write_report
from surgsynth.reports.plots import plot_paths, plot_speeds
from surgsynth.tracking.observations import FloatArray
from surgsynth.tracking.results import IMAGE_PLANE_CAVEAT, METRICS, ToolMotion, TrackingResult
from surgsynth.tracking.tracks import Track, Tracker


def write_tracking_report(
    path: Path,
    result: TrackingResult,
    tracks: Sequence[Track],
    tracker: Tracker,
    detector: Detector,
    source: FrameSource,
    scale: float,
) -> None:
    sections = [_build_summary(result)]
    if result.tools:
        names = [tool.track for tool in result.select_main_tools()]
        main_tracks = [track for track in tracks if track.name in names]
        sections += [
            Section("Metrics", "Each metric is explained below.", result.format_metrics()),
            _build_plots(result, main_tracks, tracker, scale),
            _build_definitions(result, tracker),
        ]
    sections.append(_build_provenance(result, tracker, detector, source, scale))
    write_report(path, f"Tool motion in {source.path.name}", sections)


def _build_summary(result: TrackingResult) -> Section:
    def describe_tool(tool: ToolMotion) -> str:
        return (
            f"{tool.track} was in view for {tool.time_in_view:.1f} s, traveled "
            f"{tool.path_length:.1f} {result.unit}, and was idle for "
            f"{tool.idle_time / tool.time_in_view:.0%} of that time."
        )

    sentences = [result.format_headline(), *map(describe_tool, result.select_main_tools())]
    if result.tools and not result.camera_motion:
        sentences.append("No camera motion was detected.")
    caveats = [IMAGE_PLANE_CAVEAT] if result.tools else []
    return Section("Summary", " ".join(sentences), notes=[*caveats, *result.notes])


def _build_plots(
    result: TrackingResult, tracks: Sequence[Track], tracker: Tracker, scale: float
) -> Section:
    width, height = np.multiply(tracker.timeline.size, scale)
    paths = {track.name: scale * _separate_segments(track, "position") for track in tracks}
    speeds = {
        track.name: (_separate_segments(track, "time"), scale * _separate_segments(track, "speed"))
        for track in tracks
    }
    images = [
        ReportImage(
            plot_paths(paths, result.unit),
            "The smoothed paths. A dot marks where each begins. The origin is the top left corner "
            f"of the frame, which is {width:.4g} by {height:.4g} {result.unit}.",
        ),
        ReportImage(
            plot_speeds(speeds, result.unit, result.idle_speed, result.camera_motion),
            "The speed of each tool. The dashed line is the idle speed."
            + " Gray bands mark camera motion." * bool(result.camera_motion),
        ),
    ]
    return Section(
        "Paths and speeds", "A line is broken while its tool is not in view.", (), images
    )


def _separate_segments(track: Track, field: str) -> FloatArray:
    """Return `field` of each point, with NaN between segments, which breaks a plotted line."""
    starts = np.flatnonzero(np.diff(track.points["segment"])) + 1
    return np.insert(track.points[field], starts, np.nan, 0)


def _build_definitions(result: TrackingResult, tracker: Tracker) -> Section:
    descriptions = {
        info.title.format(unit=result.unit): info.description for info in METRICS.values()
    }
    return Section(
        "What the metrics mean",
        f"Positions are smoothed with a cutoff of {tracker.cutoff:g} Hz in fast movements, and a "
        "lower one where motion is no larger than the jitter. Acceleration, jerk and spectral arc "
        "length depend strongly on this, so compare only recordings of one task, with the same "
        "detector, frame rate, magnification and options. No metric is a validated skill score.",
        notes=[f"{title}: {descriptions[title]}" for title, *_ in result.format_metrics()[1:]],
    )


def _build_provenance(
    result: TrackingResult, tracker: Tracker, detector: Detector, source: FrameSource, scale: float
) -> Section:
    videos = " and ".join(dict.fromkeys(path.name for path in source.all_paths))
    header = detector.header
    return Section(
        "Source",
        f"Written by surgsynth {version('surgsynth')} on "
        f"{datetime.now().astimezone():%Y-%m-%d at %H:%M %Z}.",
        notes=[
            f"Video: {videos}, {result.frames} frames of {tracker.timeline.size} pixels.",
            f"Model: {detector.path} ({header.spec.method}, step {header.step}, "
            f"digest {header.digest}).",
            f"Confidence threshold: {tracker.confidence:g}.",
            f"Longest filled gap: {tracker.max_gap:g} s.",
            f"Idle speed: {result.idle_speed:.3g} {result.unit}/s.",
            f"Scale: {scale:g} mm per pixel." if result.unit == "mm" else "Scale: none given.",
        ],
    )
