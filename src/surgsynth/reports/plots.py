"""Matplotlib plots, encoded as PNG bytes."""

import io
import math
import statistics
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TEAL = "#0b6e6e"
_PHONE_WIDTH = 4.6
"""In inches. Text stays legible when such a plot is scaled to the width of a phone."""
_PHONE_DPI = 150
_READER_MARKERS = "osDPX*"
_ARROW_STYLE: dict[str, Any] = {
    "angles": "xy",
    "scale_units": "xy",
    "scale": 1,
    "units": "inches",
    "width": 0.018,
    "headwidth": 5,
}


def plot_curves(rows: Sequence[Mapping[str, float]], x: str, columns: Sequence[str]) -> bytes:
    """Plot each of `columns` against column `x` in a subplot. A row may omit any of `columns`."""
    ncols = max(1, min(3, len(columns)))
    nrows = max(1, math.ceil(len(columns) / ncols))
    figure = _create_figure(3.4 * ncols, 2.5 * nrows)
    # The margins are fixed because automatic layout doubles the time spent here during training.
    figure.subplots_adjust(0.2 / ncols, 0.2 / nrows, 0.98, 1 - 0.13 / nrows, 0.28, 0.5)
    for index, column in enumerate(columns, 1):
        xs, ys = zip(*((row[x], row[column]) for row in rows if column in row), strict=True)
        axes = figure.add_subplot(nrows, ncols, index, title=column, xlabel=x)
        axes.plot(xs, ys, color=TEAL, marker="." if len(xs) < 30 else None)
        axes.locator_params(nbins=5)
    return _encode_figure(figure)


def plot_precision_recall(curves: Mapping[str, Sequence[float]]) -> bytes:
    """Plot a precision-recall curve per class, from its precisions at evenly spaced recalls."""
    figure = _create_figure(6.5, 3.8, layout="constrained")
    axes = figure.add_subplot(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    for precisions in curves.values():
        axes.plot(np.linspace(0, 1, len(precisions)), precisions)
    _add_class_legend(figure, axes, list(curves))
    return _encode_figure(figure)


def plot_f1_curves(
    confidences: Sequence[float], curves: Mapping[str, Sequence[float]], threshold: float | None
) -> bytes:
    """Plot each class's F1 at `confidences`, and mark `threshold`."""
    figure = _create_figure(6.5, 3.8, layout="constrained")
    axes = figure.add_subplot(xlabel="Confidence", ylabel="F1", xlim=(0, 1), ylim=(0, 1.02))
    for scores in curves.values():
        axes.plot(confidences, scores)
    _add_class_legend(figure, axes, list(curves))
    if threshold is not None:
        axes.axvline(threshold, color="0.4", linestyle="--", linewidth=1)
    return _encode_figure(figure)


def plot_arms(arms: Mapping[str, Sequence[float]], metric_name: str) -> bytes:
    """Plot the per-seed scores of each experiment arm, and their mean."""
    figure = _create_figure(6.5, 2, layout="constrained")
    axes = figure.add_subplot(xlabel=metric_name, ylim=(len(arms) - 0.5, -0.5))
    axes.set_yticks(range(len(arms)), list(arms))
    for index, scores in enumerate(arms.values()):
        axes.plot(scores, len(scores) * [index], "o", color=TEAL, alpha=0.6)
        axes.plot(statistics.fmean(scores), index, "k|", markersize=24)
    return _encode_figure(figure)


def plot_rating_pairs(
    scenes: Sequence[str],
    readers: Mapping[str, Mapping[str, tuple[int, int]]],
    y_ticks: Sequence[str],
    title: str,
    y_label: str,
) -> bytes:
    """Plot an arrow between two ratings per reader and scene (Engelhardt et al., Figure 4)."""
    panels = list(batched(readers.items(), len(_READER_MARKERS)))
    width = min(16, max(8, 0.2 * len(scenes) * len(panels[0])))
    figure = _create_figure(width, 1.2 + 2.6 * len(panels), "constrained", dpi=160)
    figure.suptitle(title, parse_math=False)
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
        axes.set(xlim=(-0.5, len(scenes) - 0.5), ylim=(-0.4, len(y_ticks) - 0.6), xticks=[])
        axes.set_yticks(range(len(y_ticks)), y_ticks, parse_math=False)
        axes.set_ylabel(y_label, parse_math=False)
        _draw_rating_pairs(axes, scenes, dict(panel))
    axes.set_xticks(range(len(scenes)), scenes, rotation=90, parse_math=False)
    axes.set_xlabel("Scene")
    return _encode_figure(figure)


def plot_paths(paths: Mapping[str, np.ndarray], unit: str) -> bytes:
    """Plot each tool's positions [n, 2] in image coordinates. NaN breaks a line."""
    figure = _create_figure(_PHONE_WIDTH, 4.2, "constrained", _PHONE_DPI)
    axes = figure.add_subplot(xlabel=f"x ({unit})", ylabel=f"y ({unit})")
    axes.set_aspect("equal", "datalim")
    axes.invert_yaxis()
    for positions in paths.values():
        axes.plot(*positions.T, linewidth=1, marker="o", markevery=[0])
    _add_class_legend(figure, axes, list(paths), "outside upper center", ncols=2)
    return _encode_figure(figure)


def plot_speeds(
    speeds: Mapping[str, tuple[np.ndarray, np.ndarray]],
    unit: str,
    threshold: float,
    shaded_intervals: Sequence[tuple[float, float]],
) -> bytes:
    """Plot each tool's (times, speeds) in a subplot, and mark the speed `threshold`."""
    figure = _create_figure(_PHONE_WIDTH, 0.6 + 1.5 * len(speeds), "constrained", _PHONE_DPI)
    subplots = figure.subplots(len(speeds), sharex=True, sharey=True, squeeze=False).flat
    spans = [(start, end - start) for start, end in shaded_intervals]
    for index, (axes, (name, curve)) in enumerate(zip(subplots, speeds.items(), strict=True)):
        axes.broken_barh(spans, (0, 1), color="0.9", transform=axes.get_xaxis_transform())
        axes.plot(*curve, color=f"C{index}", linewidth=1)
        axes.axhline(threshold, color="0.4", linestyle="--", linewidth=0.8)
        axes.set_title(name, loc="left", fontsize="medium", parse_math=False)
        axes.set_ylabel(f"Speed ({unit}/s)")
    axes.set(xlabel="Time (s)", ylim=(0, None))
    return _encode_figure(figure)


def _draw_rating_pairs(
    axes: "Axes", scenes: Sequence[str], readers: Mapping[str, Mapping[str, tuple[int, int]]]
) -> None:
    for index in range(1, len(scenes), 2):
        axes.axvspan(index - 0.5, index + 0.5, color="0.95", linewidth=0, zorder=0)
    for index, (name, pairs) in enumerate(readers.items()):
        offset = 0.8 * ((index + 0.5) / len(readers) - 0.5)
        xs = np.array([scenes.index(scene) + offset for scene in pairs])
        starts, ends = np.transpose(list(pairs.values()))
        axes.plot(xs, starts, _READER_MARKERS[index], color=f"C{index}", label=name)
        axes.quiver(xs, starts, 0 * xs, ends - starts, color=f"C{index}", **_ARROW_STYLE)
    legend = axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _add_class_legend(
    figure: "Figure",
    axes: "Axes",
    class_names: Sequence[str],
    location: Literal["outside right upper", "outside upper center"] = "outside right upper",
    ncols: int = 1,
) -> None:
    legend = figure.legend(axes.lines, class_names, loc=location, ncols=ncols, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # a class name may contain dollar signs


def _create_figure(
    width: float, height: float, layout: Literal["constrained"] | None = None, dpi: int = 100
) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and most commands plot nothing

    return Figure(figsize=(width, height), dpi=dpi, layout=layout)


def _encode_figure(figure: "Figure") -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=figure.dpi)
    return buffer.getvalue()
