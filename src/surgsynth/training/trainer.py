"""The training loop: budgets, validation, checkpoints, and recovery from divergence."""

import math
import time
from collections import deque
from pathlib import Path

import torch
from torch import nn

from surgsynth.errors import Interrupted, TrainingError
from surgsynth.models.model import write_model
from surgsynth.models.run_directory import RunRecord
from surgsynth.training.checkpoint import TrainingProgress, TrainingState
from surgsynth.training.job import TrainingJob
from surgsynth.training.loggers import ProgressLogger
from surgsynth.training.method import Method, Step
from surgsynth.training.signals import defer_signals
from surgsynth.training.step_runner import StepRunner
from surgsynth.utils.filesystem import write_atomically
from surgsynth.utils.logging import get_logger
from surgsynth.utils.seeds import mix_seeds

logger = get_logger(__name__)

MAX_ROLLBACKS = 3
MIN_STEPS_BETWEEN_VALIDATIONS = 25
LOG_ROW_COUNT = 200
MAX_SECONDS_BETWEEN_LOG_ROWS = 60
SHUTDOWN_SECONDS = 3.0
"""Reserved from `minutes` to save and exit, in addition to one step and one validation."""


class Trainer[Network: nn.Module]:
    def __init__(self, job: TrainingJob, record: RunRecord, method: Method[Network]) -> None:
        self._job = job
        self._record = record
        self._run = job.run
        self._runtime = job.runtime
        self._state = TrainingState(method)
        self._step_runner = StepRunner(self._state, job.runtime, job.config.cuda_graphs)
        if job.runtime.is_main_process and not job.run.checkpoint_path.exists():
            self._initialize_run()
        self._restore_checkpoint()  # a new run too, so that all processes have the same weights
        method.build_caches()

        self._progress_logger = ProgressLogger(
            job.run, write_files=job.runtime.is_main_process, tensorboard=job.config.tensorboard
        )
        self._time_origin = job.start_time - self._progress.seconds
        self._last_save_time = time.monotonic()
        self._validation_seconds = 2.0  # an estimate, until one has been timed
        self._remaining_rollbacks = MAX_ROLLBACKS
        self.step_durations: deque[float] = deque(maxlen=100)

    @property
    def _progress(self) -> TrainingProgress:
        return self._state.progress

    def train(self) -> TrainingProgress:
        resuming = f", from step {self._progress.step}" if self._progress.step else ""
        logger.info(f"Training for {self._job.budget} on {self._runtime}{resuming}.")
        self._progress.finished_budget = None
        with defer_signals() as signals, self._progress_logger.bar:
            budget_seconds = self._progress.seconds
            while not self._progress.finished_budget:
                budget_seconds = self._run_iteration(budget_seconds, signals)
        return self._progress

    def _initialize_run(self) -> None:
        if self._job.pretrained:
            self._job.pretrained.load_into(self._state.method, self._record.spec)
        self._state.method.initialize_from_data()
        self._state.update_ema(1.0)
        write_atomically(self._run.record_path, self._record.encode())
        self._state.save(self._run.checkpoint_path)

    def _run_iteration(self, budget_seconds: float, signals: list[int]) -> float:
        """Run one step and whatever is then due.

        `budget_seconds` is the elapsed time plus the time to stop. The new value is returned.
        """
        budget = self._job.budget
        config = self._job.config
        progress = self._progress
        start_fraction = budget.get_progress(progress.step, budget_seconds)
        values = self._run_step(start_fraction) if start_fraction < 1 else {}

        progress.seconds = time.monotonic() - self._time_origin
        # The first step may include compilation, so it does not predict the next.
        step_seconds = self.step_durations[-1] if len(self.step_durations) > 1 else 0
        losses = (value for name, value in values.items() if name.endswith(" loss"))
        budget_seconds, stop_signal, is_save_due, has_diverged = self._runtime.all_reduce_max(
            progress.seconds + step_seconds + self._validation_seconds + SHUTDOWN_SECONDS,
            max(signals, default=0),
            time.monotonic() - self._last_save_time >= config.checkpoint_seconds,
            not all(map(math.isfinite, losses)),
        )
        end_fraction = budget.get_progress(progress.step, budget_seconds)
        spent_fraction = budget.get_spent_fraction(progress.step, budget_seconds)
        is_validation_due = spent_fraction == 1 or (
            _crosses_boundary(start_fraction, end_fraction, config.reviews)
            and progress.step - progress.validated_step >= MIN_STEPS_BETWEEN_VALIDATIONS
        )
        is_save_due = is_save_due or is_validation_due or stop_signal
        if has_diverged or (is_save_due and not self._state.is_finite()):
            self._roll_back()
            return budget_seconds

        progress.max_progress = max(progress.max_progress, end_fraction)
        self._progress_logger.record_step(progress, spent_fraction, values)
        if spent_fraction == 1:
            progress.finished_budget = str(budget)
        if is_validation_due:
            self._validate()
        elif self._is_log_row_due(start_fraction, end_fraction):
            self._log_row({})
        if is_save_due:
            self._save_checkpoint()
        if stop_signal and not progress.finished_budget:
            self._interrupt(int(stop_signal))
        return budget_seconds

    def _run_step(self, budget_fraction: float) -> dict[str, float]:
        start_time = time.monotonic()
        progress = self._progress
        step = Step(progress.step, budget_fraction, progress.max_progress)
        rank = self._runtime.rank
        torch.manual_seed(mix_seeds(self._job.seed, step.index + 1, rank, progress.rollbacks))
        values = self._step_runner(step, lr_scale=0.5**progress.rollbacks)
        progress.step += 1
        self.step_durations.append(time.monotonic() - start_time)
        return values | {"step seconds": self.step_durations[-1]}

    def _is_log_row_due(self, start_fraction: float, end_fraction: float) -> bool:
        history = self._progress.history
        elapsed_seconds = self._progress.seconds - (history[-1]["seconds"] if history else 0)
        return elapsed_seconds > MAX_SECONDS_BETWEEN_LOG_ROWS or _crosses_boundary(
            start_fraction, end_fraction, LOG_ROW_COUNT
        )

    def _log_row(self, metrics: dict[str, float]) -> None:
        self._progress_logger.log_row(self._progress, metrics)
        self._step_runner.request_gradient_norms()

    def _validate(self) -> None:
        """Validate the EMA network, and save it as the last model and, if it is, the best."""
        progress = self._progress
        progress.validated_step = progress.step
        if not self._runtime.is_main_process:
            return
        start_time = time.monotonic()
        with torch.no_grad(), self._runtime.autocast():
            result = self._state.method.validate(self._state.ema_network)
        metrics = result.metrics | ({} if result.score is None else {"score": result.score})
        self._write_model(self._run.last_model_path, metrics)
        if (
            result.score is None
            or progress.best_score is None
            or result.score < progress.best_score
        ):
            self._write_model(self._run.best_model_path, metrics)
            progress.best_step = progress.step
            progress.best_score = result.score
            progress.best_metrics = metrics
        self._log_row(metrics)
        self._progress_logger.log_validation(progress, result.preview)
        self._validation_seconds = time.monotonic() - start_time

    def _write_model(self, path: Path, metrics: dict[str, float]) -> None:
        header = self._job.create_header(self._record, self._progress.step, metrics)
        write_model(path, self._state.ema_network, header)

    def _save_checkpoint(self) -> None:
        if self._runtime.is_main_process:
            self._progress.seconds = time.monotonic() - self._time_origin
            self._state.save(self._run.checkpoint_path)
        self._last_save_time = time.monotonic()

    def _restore_checkpoint(self) -> None:
        self._runtime.barrier()
        self._state.restore(self._run.checkpoint_path)
        self._runtime.barrier()

    def _roll_back(self) -> None:
        """Restore the last checkpoint, to continue with other batches at half the learning rate."""
        failed_step = self._progress.step
        rollbacks = self._progress.rollbacks
        self._restore_checkpoint()
        if not self._remaining_rollbacks:
            raise TrainingError(
                f"Training gave NaN at step {failed_step}, after {MAX_ROLLBACKS} rollbacks that "
                f"each halved the learning rate. {self._run.path} keeps its last finite state, "
                f"from step {self._progress.step}. In `config`, set precision to float32, or "
                "start a new run with a lower learning_rate."
            )
        self._remaining_rollbacks -= 1
        self._progress.rollbacks = rollbacks + 1
        self._progress.finished_budget = None
        self._progress_logger.restart()
        logger.warning(f"NaN at step {failed_step}. Rolling back to step {self._progress.step}.")

    def _interrupt(self, signal: int) -> None:
        if self._runtime.is_main_process:
            self._write_model(self._run.last_model_path, {})
            if not self._progress.best_step:
                self._write_model(self._run.best_model_path, {})
            self._progress_logger.write_csv(self._progress, is_final=True)
        self._runtime.barrier()
        raise Interrupted(
            f"Stopped and saved at step {self._progress.step}. The same command resumes.", signal
        )


def _crosses_boundary(start_fraction: float, end_fraction: float, interval_count: int) -> bool:
    """Whether the fractions lie in different ones of `interval_count` equal intervals."""
    return int(end_fraction * interval_count) > int(start_fraction * interval_count)
