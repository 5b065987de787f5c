"""The detectors that `augment` trains, before its deadline, to measure the effect of its frames."""

import time
from functools import cached_property
from pathlib import Path

from surgsynth.data.dataset import open_dataset
from surgsynth.detection.ensemble import DetectorEnsemble
from surgsynth.detection.experiment import Comparison, Experiment, ScoredRun
from surgsynth.detection.leakage import Exposure, GroundTruth, select_ground_truth
from surgsynth.detection.model import Detector
from surgsynth.detection.plan import TrainingFrames, get_default_steps
from surgsynth.runtime.device import Runtime
from surgsynth.training.launch import TrainingResult

SEED_COUNT = 3
TRIAL_STEPS = 10
STEP_TIME_MARGIN = 1.1


class AblationRunner:
    def __init__(self, experiment: Experiment, frames: TrainingFrames, seed: int) -> None:
        self.experiment = experiment
        self.frames = frames
        self.seeds = [(seed + index) % 2**32 for index in range(SEED_COUNT)]
        self.default_steps = get_default_steps(experiment.method, frames)
        self.steps = self.default_steps
        self.scores: dict[str, list[ScoredRun]] = {}

    @cached_property
    def ground_truth(self) -> GroundTruth:
        exposure = Exposure.from_frames(self.frames.real)
        return select_ground_truth(self.frames.dataset, "val", exposure)

    def calibrate_steps(self, deadline: float, arm_count: int, synthetic: Path) -> bool:
        """Set `steps` to meet `deadline`. Return False if the detectors would be undertrained."""
        if time.monotonic() > deadline:
            return False
        self.experiment.train_run("warm-up", 0, 1, self.frames)  # excludes imports from the trial
        start_time = time.monotonic()
        frames = self._add_synthetic(synthetic)
        step_seconds = self.experiment.train_run("trial", 0, TRIAL_STEPS, frames).step_seconds
        end_time = time.monotonic()
        overhead_seconds = end_time - start_time - TRIAL_STEPS * step_seconds
        run_seconds = (deadline - end_time) / (arm_count * SEED_COUNT) - overhead_seconds
        self.steps = min(self.default_steps, int(run_seconds / (STEP_TIME_MARGIN * step_seconds)))
        return self.steps >= min(self.default_steps, self.experiment.method.min_steps)

    def load_ensemble(self, runtime: Runtime) -> DetectorEnsemble:
        """Return the detectors of the real-only arm, training them if necessary."""
        return DetectorEnsemble([Detector(run.model, runtime).network for run in self._real_runs])

    def compare_with_real(self, arm: str, synthetic: Path, report: Path) -> Comparison:
        notes = [
            f"{len(self.ground_truth.frames)} validation frames were scored. "
            "surgsynth compare measures on the test split."
        ]
        if self.steps < self.default_steps:
            notes.append(
                f"`minutes` allowed {self.steps} of the default {self.default_steps} steps. "
                "Increase it to measure the effect on a fully trained detector."
            )
        self.scores[arm] = self._score_runs(self._train_runs(arm, self._add_synthetic(synthetic)))
        return Comparison.from_runs(
            self._real_scores,
            self.scores[arm],
            report=report,
            ground_truth=self.ground_truth,
            steps=dict.fromkeys(("real", "augmented"), self.steps),
            notes=notes + self.frames.warnings,
        )

    @cached_property
    def _real_runs(self) -> list[TrainingResult]:
        return self._train_runs("real", self.frames)

    @cached_property
    def _real_scores(self) -> list[ScoredRun]:
        return self._score_runs(self._real_runs)

    def _add_synthetic(self, directory: Path) -> TrainingFrames:
        return TrainingFrames.from_datasets(self.frames.dataset, open_dataset(directory))

    def _score_runs(self, runs: list[TrainingResult]) -> list[ScoredRun]:
        return [self.experiment.score_run(run, self.ground_truth.frames) for run in runs]

    def _train_runs(self, arm: str, frames: TrainingFrames) -> list[TrainingResult]:
        return [self.experiment.train_run(arm, seed, self.steps, frames) for seed in self.seeds]
