"""The command `surgsynth track`."""

import math
from functools import partial
from numbers import Real
from pathlib import Path

from surgsynth.data.sources import FrameSource, StereoOptions, find_sources
from surgsynth.detection.model import Detector, check_thresholds
from surgsynth.detection.network import DEFAULT_CONFIDENCE
from surgsynth.errors import ParameterError
from surgsynth.io.images import IMAGE_SUFFIXES
from surgsynth.runtime.device import Runtime
from surgsynth.tracking.disparity import assign_disparities
from surgsynth.tracking.motion import measure_motion
from surgsynth.tracking.notes import iter_notes
from surgsynth.tracking.observations import scan_video
from surgsynth.tracking.overlay import write_overlay
from surgsynth.tracking.report import write_tracking_report
from surgsynth.tracking.results import TrackingResult
from surgsynth.tracking.tables import write_motion, write_tracks
from surgsynth.tracking.tracks import Tracker
from surgsynth.utils.filesystem import PathLike, stage_directory

REPORT_FILE = "report.html"
DEFAULT_MAX_GAP = 0.5
DEFAULT_CUTOFF = 6.0
DEFAULT_IDLE_SPEED = 0.02
"""In frame diagonals per second."""


def track(
    run: PathLike,
    video: PathLike,
    out: PathLike,
    *,
    scale: float | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    max_per_class: int | None = None,
    max_gap: float = DEFAULT_MAX_GAP,
    cutoff: float = DEFAULT_CUTOFF,
    idle_speed: float | None = None,
    overlay: bool = False,
    stereo: str | None = None,
    right: PathLike | None = None,
    right_offset: float = 0,
    swap_eyes: bool = False,
    device: str = "auto",
) -> TrackingResult:
    """Track the tools in a video, and measure their motion in the image plane.

    It writes `tracks.csv`, `motion.csv` and `report.html` to `out`.

    Args:
        run: A detection run directory or model file.
        video: One video file.
        out: A new or empty output directory.
        scale: Millimeters per pixel at the depth of the tools. It sets the unit of the metrics.
        confidence: The minimum score of a box, in [0, 1].
        max_per_class: The maximum number of tools of each class in a frame, or 0 for no limit. A
            class that is limited to 1 has one track. By default, those are the classes with at
            most one box in every training frame.
        max_gap: The longest gap in a track that is filled, in seconds.
        cutoff: The smoother's highest cutoff frequency, in Hz.
        idle_speed: The speed below which a tool is idle: in mm/s with `scale`, otherwise in px/s.
            The default is 2% of the frame's diagonal per second.
        overlay: Whether to write `overlay.mp4`, a copy of the video with trails drawn on it.
        stereo: The layout of a video that packs two views. By default, its stereo tag.
        right: The right view's video, if `video` is the left view.
        right_offset: An event's time in `right` minus its time in `video`, in seconds.
        swap_eyes: Whether the right view is stored first.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The metrics of each track, which are measured in the left view. If no tool is found,
        `tools` is empty, the tables have only their headers, and there is no overlay.
    """
    check_thresholds(confidence, None, max_per_class)
    _check_options(scale, max_gap, cutoff, idle_speed)
    source = _open_video(
        video, StereoOptions.from_arguments(stereo, right, right_offset, swap_eyes)
    )
    detector = Detector(run, Runtime.create(device))
    single_instance_classes = detector.header.single_instance_classes
    if max_per_class is not None:
        single_instance_classes = detector.class_names if max_per_class == 1 else []
    # A single tool's box is chosen over time, and is not always the frame's highest score.
    box_limit = 0 if max_per_class in (None, 1) else max_per_class
    predict = partial(detector.predict_stream, confidence=confidence, max_per_class=box_limit)
    unit = "mm" if scale else "px"
    scale = scale or 1.0

    with stage_directory(Path(out)) as directory:
        scan = scan_video(source, predict)
        timeline = scan.timeline
        tracker = Tracker(
            timeline, detector.class_names, single_instance_classes, confidence, max_gap, cutoff
        )
        tracks, *right_views = map(tracker.build_tracks, scan.views)
        for right_tracks in right_views:
            assign_disparities(tracks, right_tracks)
        idle_speed = idle_speed or DEFAULT_IDLE_SPEED * timeline.diagonal * scale
        tools = [measure_motion(track, tracks, scale, idle_speed) for track in tracks]
        result = TrackingResult(
            out=Path(out),
            report=Path(out) / REPORT_FILE,
            frames=len(timeline.times),
            duration=timeline.duration,
            unit=unit,
            idle_speed=idle_speed,
            tools=tools,
            camera_motion=scan.camera_motion,
            undertrained=detector.header.undertrained,
            notes=[
                *iter_notes(scan, detector.class_names, tracks, tools),
                *(source.video.warnings if source.video else []),
                *detector.header.get_warnings(),
            ],
        )
        write_tracks(directory / "tracks.csv", source.path.name, tracks, scan.camera_motion)
        write_motion(directory / "motion.csv", tools, unit)
        write_tracking_report(
            directory / REPORT_FILE, result, tracks, tracker, detector, source, scale
        )
        if overlay and tracks:
            write_overlay(directory / "overlay.mp4", source, timeline, tracks)
    return result


def _check_options(
    scale: float | None, max_gap: float, cutoff: float, idle_speed: float | None
) -> None:
    for name, value in (("scale", scale), ("idle_speed", idle_speed)):
        if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
            raise ParameterError(f"`{name}` must be a positive number, not {value!r}.")
    for name, value, low, high, unit in (
        ("max_gap", max_gap, 0, 10, "seconds"),
        ("cutoff", cutoff, 0.5, 15, "Hz"),
    ):
        if not (isinstance(value, Real) and low <= value <= high):
            raise ParameterError(f"`{name}` must be from {low} to {high} {unit}, not {value!r}.")


def _open_video(video: PathLike, stereo: StereoOptions) -> FrameSource:
    path = Path(video)
    if path.is_dir() or path.suffix.lower() in (*IMAGE_SUFFIXES, ".yaml", ".yml"):
        raise ParameterError(
            f"`video` must be one video file, whose frames have timestamps, not {video}."
        )
    [source] = find_sources([video], stereo).require_readable().sources
    return source
