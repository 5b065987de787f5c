"""Training progress as a terminal bar, `log.csv`, TensorBoard events, curves and previews."""

import csv
import io
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from surgsynth.core.types import ImageArray
from surgsynth.errors import RenameError
from surgsynth.io.png import encode_png
from surgsynth.models.run_directory import RunDirectory
from surgsynth.reports.plots import plot_curves
from surgsynth.training.checkpoint import TrainingProgress
from surgsynth.training.tensorboard import TensorBoardWriter
from surgsynth.utils.filesystem import try_write_atomically, write_atomically
from surgsynth.utils.logging import console, get_logger

logger = get_logger(__name__)

MIN_SECONDS_BETWEEN_CSV_WRITES = 1.0
_DETAIL_COLUMNS = ("step", "second", " loss/", " learning rate", " gradient norm")
"""Substrings of the columns that are left out of the terminal and of `curves.png`."""


class ProgressLogger:
    def __init__(self, run: RunDirectory, *, write_files: bool, tensorboard: bool) -> None:
        self._run = run
        self._write_files = write_files
        self._use_tensorboard = tensorboard
        self._last_csv_time = 0.0
        self._locked_paths: set[Path] = set()
        self._status = ""
        self.restart()
        self.bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._task = self.bar.add_task("", total=1)

    def restart(self) -> None:
        """Discard what was recorded since the checkpoint that training has returned to."""
        self._step_values: dict[str, list[float]] = defaultdict(list)
        self._eta_origin: tuple[float, float] | None = None
        self._tensorboard: TensorBoardWriter | None = None

    def record_step(
        self, progress: TrainingProgress, spent_fraction: float, values: Mapping[str, float]
    ) -> None:
        """Accumulate a step's values for the next row, and update the bar."""
        for name, value in values.items():
            if math.isfinite(value):  # a method may clamp an infinite gradient and continue
                self._step_values[name].append(value)
        self._eta_origin = self._eta_origin or (spent_fraction, progress.seconds)
        origin_fraction, origin_seconds = self._eta_origin
        self._status = f"step {progress.step}"
        if spent_fraction > origin_fraction:
            total_seconds = (progress.seconds - origin_seconds) / (spent_fraction - origin_fraction)
            remaining = timedelta(seconds=round((1 - spent_fraction) * total_seconds))
            self._status += f", {remaining} left"
        self.bar.update(self._task, completed=spent_fraction, description=self._status)

    def log_row(self, progress: TrainingProgress, metrics: Mapping[str, float]) -> None:
        """Log the means of the steps since the last row, and the validation `metrics`."""
        values = {name: statistics.fmean(series) for name, series in self._step_values.items()}
        self._step_values.clear()
        if step_seconds := values.pop("step seconds", 0):
            values["steps per second"] = 1 / step_seconds
        values |= metrics
        progress.history.append({"step": progress.step, "seconds": progress.seconds, **values})
        if not self._write_files:
            return
        if self._use_tensorboard:
            if not self._tensorboard:
                previous_step = int(progress.history[-2]["step"]) if progress.history[1:] else 0
                directory = self._run.tensorboard_directory
                self._tensorboard = TensorBoardWriter(directory, previous_step + 1)
            self._tensorboard.add_scalars(progress.step, values)
        if time.monotonic() - self._last_csv_time >= MIN_SECONDS_BETWEEN_CSV_WRITES:
            self.write_csv(progress, is_final=False)

    def log_validation(self, progress: TrainingProgress, preview: ImageArray) -> None:
        """Print the last row, and write the preview, the CSV file and the curves."""
        row = progress.history[-1]
        columns = [
            column
            for column in _list_columns(progress)
            if not any(marker in column for marker in _DETAIL_COLUMNS)
        ]
        cells = (f"{column} {row[column]:.3g}" for column in columns if column in row)
        logger.info(f"{self._status}: {', '.join(cells)}")

        is_final = progress.finished_budget is not None
        self._run.preview_directory.mkdir(exist_ok=True)
        preview_path = self._run.preview_directory / f"{progress.step:07d}.png"
        self._write_unless_locked(preview_path, encode_png(preview), is_final)
        self.write_csv(progress, is_final)
        curves = plot_curves(progress.history, "step", columns)
        self._write_unless_locked(self._run.curves_path, curves, is_final)

    def write_csv(self, progress: TrainingProgress, is_final: bool) -> None:
        """Rewrite the whole file, since a row can add a column and a rollback removes rows."""
        if not progress.history:
            return
        table = io.StringIO()
        writer = csv.DictWriter(table, _list_columns(progress))
        writer.writeheader()
        for row in progress.history:
            writer.writerow({column: f"{value:.7g}" for column, value in row.items()})
        self._write_unless_locked(self._run.log_path, table.getvalue().encode(), is_final)
        self._last_csv_time = time.monotonic()

    def _write_unless_locked(self, path: Path, content: bytes, is_final: bool) -> None:
        """On Windows, a file that is open in Excel or a viewer cannot be replaced."""
        if is_final:
            try:
                write_atomically(path, content)
            except RenameError as error:
                logger.warning(str(error))
        elif not try_write_atomically(path, content) and path not in self._locked_paths:
            self._locked_paths.add(path)
            logger.warning(f"{path} is open in another program and was not updated.")


def _list_columns(progress: TrainingProgress) -> list[str]:
    return list(dict.fromkeys(column for row in progress.history for column in row))
