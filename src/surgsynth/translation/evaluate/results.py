"""The results of evaluating a translator and its two controls."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from surgsynth.core.size import Size
from surgsynth.reports.metric_info import MetricInfo
from surgsynth.reports.result import Result, Table

METRICS = {
    "frechet_distance": MetricInfo(
        "FD-DINOv2", 0, "Fréchet distance to the real frames. Lower is better."
    ),
    "structure": MetricInfo(
        "Structure", 2, "Correlation of band-passed luminance with the input. 1 means no change."
    ),
    "edge_contrast": MetricInfo(
        "Edge contrast", 2, "Fraction of contrast kept on the input's strongest edges. 1 is all."
    ),
    "instrument_change": MetricInfo(
        "Instrument change", 1, "Colour change on instruments, in CIELAB units. Lower is better."
    ),
    "detector_recall": MetricInfo(
        "Detector recall",
        2,
        "Fraction of the labelled tools that the detector finds, or without labels, of those that "
        "it finds in the input. Higher is better.",
    ),
    "warp_error": MetricInfo(
        "Warp error", 2, "Mean absolute difference between matched points of the two views, of 255."
    ),
    "colour_gap": MetricInfo(
        "Colour gap", 2, "Colour difference between matched patches of the views, in CIELAB units."
    ),
    "disparity_change": MetricInfo(
        "Disparity change", 2, "Mean change of disparity from the input, in pixels."
    ),
    "flicker": MetricInfo(
        "Flicker", 2, "Warp error between the left views of consecutive frames, of 255."
    ),
}
HIGHER_IS_BETTER = ("structure", "edge_contrast", "detector_recall")


@dataclass(frozen=True)
class FrameResult:
    """One frame's results. `metrics` and `features` are keyed like `figures`."""

    source: Path
    time: float | None
    metrics: dict[str, dict[str, float]]
    features: dict[str, Tensor]
    stereo_preview: bytes
    """A JPEG of the input's views above the translated views."""
    temporal_preview: bytes
    """The same, with the next frame's left view instead of the right view."""


@dataclass(frozen=True)
class TranslationEvaluation(Result):
    """The result of `evaluate_translation`.

    Attributes:
        size: The width and height at which the metrics were computed.
        n: The number of input frames.
        n_real: The number of real frames in the Fréchet distance.
        figures: For "translated", "colour transfer" and "untouched", the mean of each metric that
            the input allows.
        gap_closed: The fraction of the untouched frames' Fréchet distance that translation
            removes, or None without real frames.
        notes: Warnings, and the reason for each missing metric.
        undertrained: Whether the model has fewer steps than its method's minimum.
    """

    size: Size
    n: int
    n_real: int
    figures: dict[str, dict[str, float]]
    gap_closed: float | None
    notes: list[str]
    undertrained: bool

    def get_table(self) -> list[list[str]]:
        """Return `figures` as rows of text, after a header row."""
        return build_metric_table(self.figures)

    def get_summary_parts(self) -> list[str | Table]:
        """Return the frame counts, the metric table and the notes."""
        heading = f"{self.n} frames at {self.size}, against {self.n_real} real ones."
        return [heading, self.get_table(), *self.notes]


def build_metric_table(metrics: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    """Return a row for each entry of `metrics`, and a column for each metric of the first."""
    keys = [key for key in METRICS if key in next(iter(metrics.values()))]
    rows = [
        [name, *(f"{values[key]:.{METRICS[key].digits}f}" for key in keys)]
        for name, values in metrics.items()
    ]
    return [["", *(METRICS[key].title for key in keys)], *rows]
