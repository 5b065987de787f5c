"""What `track` returns."""

from dataclasses import dataclass
from pathlib import Path

from surgsynth.reports.metric_info import MetricInfo
from surgsynth.reports.result import Result, Table

MAX_DISPLAYED_TOOLS = 6
IMAGE_PLANE_CAVEAT = (
    "These are image-plane measures: they miss motion in depth, and a moving camera distorts them."
)

METRICS = {
    "time_in_view": MetricInfo(
        "Time in view (s)", 1, "How long the tool was tracked, including filled gaps."
    ),
    "path_length": MetricInfo(
        "Path length ({unit})", 1, "How far the center of its box traveled while in view."
    ),
    "mean_speed": MetricInfo("Mean speed ({unit}/s)", 1, "Path length divided by time in view."),
    "peak_speed": MetricInfo("Peak speed ({unit}/s)", 1, "Its highest speed."),
    "mean_acceleration": MetricInfo(
        "Mean acceleration ({unit}/s^2)", 1, "How quickly its speed or direction changed."
    ),
    "idle_time": MetricInfo("Idle time (s)", 1, "How long it was slower than the idle speed."),
    "movements": MetricInfo(
        "Movements",
        0,
        "How often it exceeded the idle speed for 0.1 s or more, and reached twice that speed.",
    ),
    "log_dimensionless_jerk": MetricInfo(
        "Log dimensionless jerk",
        2,
        "Smoothness, from how abruptly the speed changes within a movement. Higher is smoother. "
        "It is the mean over movements, weighted by their duration.",
    ),
    "spectral_arc_length": MetricInfo(
        "Spectral arc length",
        2,
        "Smoothness (SPARC), from how complex the spectrum of a movement's speed is. Higher is "
        "smoother. It is averaged in the same way.",
    ),
    "partner": MetricInfo("Partner", 0, "The tool that shares the most frames with this one."),
    "mean_distance": MetricInfo(
        "Mean distance ({unit})", 1, "How far it was from its partner while both were in view."
    ),
    "velocity_correlation": MetricInfo(
        "Velocity correlation",
        2,
        "Pearson's correlation of its speed with its partner's: 1 if they speed up and slow down "
        "together, 0 if they are unrelated, and negative if they alternate.",
    ),
    "median_disparity": MetricInfo(
        "Median disparity (px)", 1, "Its x in the left view minus the right. Higher is nearer."
    ),
    "filled_fraction": MetricInfo(
        "Filled fraction", 2, "The fraction of its frames that are interpolated across a gap."
    ),
    "jitter": MetricInfo(
        "Jitter ({unit})", 2, "The detector's noise in each coordinate, as the smoother assumed it."
    ),
}


@dataclass(frozen=True)
class ToolMotion:
    """One row of motion.csv. Lengths are in `TrackingResult.unit`, and times in seconds.

    Attributes:
        track: The class name, with a number if the class can occur more than once in a frame.
        class_name: The detector's class.
        time_in_view: The total duration of the segments.
        segments: The number of intervals in which the tool is in view.
        filled_fraction: The fraction of the track's frames that have no detection.
        jitter: The standard deviation of the detector's noise that the smoother assumed.
        path_length: The length of the smoothed path, summed over segments.
        mean_speed: `path_length / time_in_view`.
        peak_speed: The highest speed.
        mean_acceleration: The mean magnitude of the acceleration.
        idle_time: The time in view at less than `TrackingResult.idle_speed`.
        movements: The number of movements between idle periods.
        log_dimensionless_jerk: The duration-weighted mean over movements. None without any.
        spectral_arc_length: The duration-weighted mean of SPARC over movements. None without any.
        partner: The track that shares the most frames with this one, or None.
        mean_distance: The mean distance to `partner`.
        velocity_correlation: Pearson's r of the two speeds. None if either tool is always idle.
        median_disparity: In pixels. None unless the tool is tracked in both views.
    """

    track: str
    class_name: str
    time_in_view: float
    segments: int
    filled_fraction: float
    jitter: float
    path_length: float
    mean_speed: float
    peak_speed: float
    mean_acceleration: float
    idle_time: float
    movements: int
    log_dimensionless_jerk: float | None
    spectral_arc_length: float | None
    partner: str | None
    mean_distance: float | None
    velocity_correlation: float | None
    median_disparity: float | None


@dataclass(frozen=True)
class TrackingResult(Result):
    """The result of `track`.

    Attributes:
        out: The output directory.
        report: The path of report.html.
        frames: The number of frames that were processed.
        duration: The seconds that they span.
        unit: "mm" if `scale` was given, otherwise "px".
        idle_speed: The speed below which a tool is idle, in `unit` per second.
        tools: The motion of each track. It is empty if no tool was found.
        camera_motion: The start and end, in seconds, of each interval of camera motion.
        undertrained: Whether the model has fewer steps than its method's minimum.
        notes: Warnings about the video, the model and the tracks.
    """

    out: Path
    report: Path
    frames: int
    duration: float
    unit: str
    idle_speed: float
    tools: list[ToolMotion]
    camera_motion: list[tuple[float, float]]
    undertrained: bool
    notes: list[str]

    def get_summary_parts(self) -> list[str | Table]:
        """Return the counts, the metrics, the notes and the report's path."""
        metrics = [self.format_metrics(), IMAGE_PLANE_CAVEAT] if self.tools else []
        return [self.format_headline(), *metrics, *self.notes, f"See {self.report}"]

    def format_headline(self) -> str:
        """Say how many tracks there are, or that no tool was found."""
        extent = f"{self.frames} frames ({self.duration:.1f} s)"
        if not self.tools:
            return f"No tool was found in {extent}, so there is no motion to measure."
        count = len(self.tools)
        headline = f"Found {count} track{'s' * (count > 1)} in {extent}."
        if count > MAX_DISPLAYED_TOOLS:
            headline += f" The longest {MAX_DISPLAYED_TOOLS} are shown, and motion.csv has all."
        return headline

    def select_main_tools(self) -> list[ToolMotion]:
        """Return those of `tools` that are longest in view, as many as a table can show."""
        longest = sorted(self.tools, key=lambda tool: -tool.time_in_view)[:MAX_DISPLAYED_TOOLS]
        return [tool for tool in self.tools if tool in longest]

    def format_metrics(self) -> Table:
        """Return a column for each main tool, and a row for each metric that any of them has."""
        tools = self.select_main_tools()
        rows = [["Metric", *(tool.track for tool in tools)]]
        for name, info in METRICS.items():
            values = [getattr(tool, name) for tool in tools]
            if any(value is not None for value in values):
                cells = (_format_value(value, info.digits) for value in values)
                rows.append([info.title.format(unit=self.unit), *cells])
        return rows


def _format_value(value: float | str | None, digits: int) -> str:
    if value is None:
        return "n/a"
    return value if isinstance(value, str) else f"{value:.{digits}f}"
