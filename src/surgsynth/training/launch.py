"""`run_training`: from a job and a task's data to a trained, or resumed, run."""

import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from surgsynth.data.burned_in.masking import MaskedText, MaskLog, format_masked_text
from surgsynth.errors import ParameterError
from surgsynth.models.run_directory import RunRecord
from surgsynth.models.serialization import load_header
from surgsynth.reports.result import Result
from surgsynth.training.budget import Budget
from surgsynth.training.checkpoint import TrainingProgress
from surgsynth.training.job import TrainingJob
from surgsynth.training.trainer import Trainer
from surgsynth.utils.filesystem import lock_directory, write_atomically
from surgsynth.utils.logging import get_logger
from surgsynth.utils.progress import Deadline, enforce_deadline
from surgsynth.utils.seeds import mix_seeds

logger = get_logger(__name__)

MIN_LAST_STAGE_FRACTION = 0.25
"""Of `minutes`, even if a first stage overran."""


@dataclass(frozen=True)
class TrainingPlan:
    """A task's part of a run, made without decoding its training frames."""

    record: RunRecord
    default_budget: Budget
    load_data: Callable[[MaskLog | None], Any]
    """Returns the `data` of the method. Given a log, it must mask burned-in text."""
    run_first_stage: Callable[[], float] | None = None
    """Runs or resumes work that `load_data` needs, and returns its total duration in seconds."""


@dataclass(frozen=True)
class TrainingResult(Result):
    """The result of a `train_*` function.

    Attributes:
        run: The run directory.
        model: The best model's file.
        resumed_from: The step at which this call started.
        steps: Total steps, over all resumes.
        minutes: Total wall-clock time, over all resumes.
        step_seconds: The median duration of this call's last steps, or 0 if it ran none.
        best_step: The step at which `model` was saved.
        figures: The validation metrics of `model`.
        rollbacks: How often training diverged and restarted from a checkpoint.
        undertrained: Whether `model` has fewer steps than its method's minimum.
        text_masked: Whether burned-in text was masked in every frame of this and parent runs.
        masked_text: The regions that this call masked. A finished run reads no frames.
    """

    run: Path
    model: Path
    resumed_from: int
    steps: int
    minutes: float
    step_seconds: float
    best_step: int
    figures: dict[str, float]
    rollbacks: int = 0
    undertrained: bool = False
    text_masked: bool = False
    masked_text: list[MaskedText] = field(default_factory=list)

    def get_summary_parts(self) -> list[str]:
        """Return one line with the steps, the time and the model's path."""
        duration = f"Trained {self.steps} steps in {self.minutes:.1f} minutes."
        rollbacks = f" Rollbacks after NaN: {self.rollbacks}." if self.rollbacks else ""
        quality = ", and is undertrained" if self.undertrained else ""
        return [f"{duration}{rollbacks} {self.model} is from step {self.best_step}{quality}."]


def run_training(
    job: TrainingJob, create_plan: Callable[[], TrainingPlan], *, keep_text: bool
) -> TrainingResult:
    """Train until the budget is spent, from the run's checkpoint if it has one."""
    run = job.run
    runtime = job.runtime
    with enforce_deadline(_get_setup_deadline(job)):
        plan = create_plan()
    job = replace(job, budget=job.budget or plan.default_budget)
    record = _complete_record(job, plan.record, keep_text)
    mask_log = MaskLog()
    step_seconds = 0.0

    with lock_directory(run.path) if runtime.is_main_process else nullcontext(), runtime.fork_rng():
        if runtime.is_main_process:
            run.check_resumable(record)
        first_stage_seconds = 0.0
        if plan.run_first_stage:
            if runtime.is_main_process:
                write_atomically(run.record_path, record.encode())
            first_stage_seconds = plan.run_first_stage()
            job = _deduct_seconds(job, first_stage_seconds)
        progress = _read_progress(job)
        resumed_from = progress.step
        if _is_complete(progress, job.budget):
            logger.info(f"The run has completed {job.budget}. Increase the budget to continue.")
        else:
            trainer = _create_trainer(job, record, plan, None if keep_text else mask_log)
            progress = trainer.train()
            step_seconds = statistics.median(trainer.step_durations or [0.0])

    header = job.create_header(record, progress.best_step, progress.best_metrics)
    for warning in header.get_warnings():
        logger.warning("%s: %s", run.best_model_path, warning)
    return TrainingResult(
        run=run.path,
        model=run.best_model_path,
        resumed_from=resumed_from,
        steps=progress.step,
        minutes=(first_stage_seconds + progress.seconds) / 60,
        step_seconds=step_seconds,
        best_step=progress.best_step,
        figures=progress.best_metrics,
        rollbacks=progress.rollbacks,
        undertrained=header.undertrained,
        text_masked=record.text_masked,
        masked_text=mask_log.entries,
    )


def _deduct_seconds(job: TrainingJob, seconds: float) -> TrainingJob:
    """Return the job of a later stage, whose schedule starts now."""
    minutes = job.budget.minutes
    if minutes is not None:
        minutes = max(round(minutes - seconds / 60, 2), MIN_LAST_STAGE_FRACTION * minutes)
    return replace(job, budget=replace(job.budget, minutes=minutes), start_time=time.monotonic())


def _create_trainer(
    job: TrainingJob, record: RunRecord, plan: TrainingPlan, mask_log: MaskLog | None
) -> Trainer[Any]:
    torch.manual_seed(mix_seeds(job.seed))
    deadline = _get_setup_deadline(job)
    with enforce_deadline(deadline):
        data = plan.load_data(mask_log)
        for line in format_masked_text(mask_log.entries if mask_log else []):
            logger.warning(line)
        method = job.method.load_method_class()(record.spec, job.config, data, job.runtime)
        trainer = Trainer(job, record, method)
    if deadline:
        deadline.check("setup")
    return trainer


def _complete_record(job: TrainingJob, record: RunRecord, keep_text: bool) -> RunRecord:
    """Add the pretrained model's training data, and whether text was masked in all of it."""
    record = record.model_copy(deep=True)
    record.text_masked = _resolve_text_masked(job, keep_text)
    if job.pretrained:
        record.data["training"] += job.pretrained.header.training_digests
        record.sources += job.pretrained.run.read_source_paths()
    return record


def _resolve_text_masked(job: TrainingJob, keep_text: bool) -> bool:
    stored = job.run.read_record() if job.run.checkpoint_path.exists() else None
    if stored and stored.spec.task != job.method.task:
        return False  # `check_resumable` refuses it
    if keep_text:
        if stored and stored.text_masked:
            raise ParameterError(
                f"{job.run.path} was trained with burned-in text masked. Omit `keep_text` to "
                "resume it, or choose a new directory for `out`."
            )
        return False
    earlier = stored or (job.pretrained.header if job.pretrained else None)
    if earlier and not earlier.text_masked:
        logger.warning(
            "The earlier training did not mask burned-in text, so this model may reproduce it. "
            "If those frames showed any, train a new run without `start_from`."
        )
        return False
    return True


def _read_progress(job: TrainingJob) -> TrainingProgress:
    path = job.run.checkpoint_path
    return load_header(path, TrainingProgress) if path.exists() else TrainingProgress()


def _is_complete(progress: TrainingProgress, budget: Budget) -> bool:
    if progress.finished_budget is None:
        return False
    is_spent = budget.get_spent_fraction(progress.step, progress.seconds) == 1
    return is_spent or progress.finished_budget == str(budget)


def _get_setup_deadline(job: TrainingJob) -> Deadline | None:
    """Return when data loading must end. An interrupted run may always finish, so it has none."""
    minutes = job.budget.minutes
    progress = _read_progress(job)
    is_interrupted = progress.step > 0 and progress.finished_budget is None
    if minutes is None or is_interrupted or _is_complete(progress, job.budget):
        return None
    return Deadline(job.start_time + 60 * minutes - progress.seconds, minutes)
