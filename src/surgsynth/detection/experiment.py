"""Training and comparison of detectors, in arms that differ only in their synthetic frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

from surgsynth.core.types import Frame
from surgsynth.data.digests import compute_content_digests
from surgsynth.detection.evaluate import load_images, score_detections
from surgsynth.detection.leakage import GroundTruth
from surgsynth.detection.model import Detector
from surgsynth.detection.network import AP_CONFIDENCE_THRESHOLD
from surgsynth.detection.plan import TrainingFrames, create_training_plan
from surgsynth.detection.videos import (
    MIN_VIDEO_CLUSTERS,
    ClusterUnit,
    create_clusters,
    group_by_video,
)
from surgsynth.metrics.arm_difference import ArmDifference
from surgsynth.metrics.average_precision import AveragePrecision
from surgsynth.metrics.precision_difference import compare_precisions
from surgsynth.models.config import ConfigSource
from surgsynth.models.registry import MethodSpec
from surgsynth.reports.html import ReportImage, Section
from surgsynth.reports.plots import plot_arms
from surgsynth.reports.result import Result, Table
from surgsynth.runtime.device import Runtime
from surgsynth.training.job import TrainingJob
from surgsynth.training.launch import TrainingResult, run_training
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

MIN_LEARNED_MAP = 0.05
"""An arm whose mean mAP@0.5 is below this has not learned to detect."""


class ScoredRun(NamedTuple):
    """A finished run, and its average precision on held-out frames."""

    training: TrainingResult
    precision: AveragePrecision


@dataclass(frozen=True)
class Experiment:
    """All that the arms share. Its runs record no paths, since they are shared with its report."""

    output_directory: Path
    method: MethodSpec
    size: int | str | None
    device: str
    config: ConfigSource

    def train_run(self, arm: str, seed: int, steps: int, frames: TrainingFrames) -> TrainingResult:
        """Train or resume the run in the subdirectory "{arm}-{seed}"."""
        logger.info(f"Seed {seed}, {arm}.")
        job = TrainingJob.create(
            self.method,
            self.output_directory / f"{arm}-{seed}",
            steps=steps,
            seed=seed,
            device=self.device,
            config=self.config,
        )
        return run_training(
            job, lambda: create_training_plan(job, frames, self.size), keep_text=True
        )

    def score_run(self, training: TrainingResult, frames: Sequence[Frame]) -> ScoredRun:
        """Evaluate the best model of `training` on `frames`."""
        detector = Detector(training.model, Runtime.create(self.device))
        stream = detector.predict_stream(load_images(frames), AP_CONFIDENCE_THRESHOLD, None, 0)
        predictions = [detections.to_normalized() for detections in stream]
        return ScoredRun(training, score_detections(frames, predictions))


@dataclass(frozen=True)
class VideoDifference:
    """The difference between the arms on one video or case. It has no name, since it is stored.

    Attributes:
        first_frame: The id of its first scored frame.
        frames: The number of frames that were scored.
        map50: Each run's mAP@0.5, with an interval over seeds. None if the video has no labels.
    """

    first_frame: str
    frames: int
    map50: ArmDifference | None

    def format_cells(self) -> list[str]:
        """Format the frame id, the frame count, the means, the difference and its interval."""
        cells = self.map50.format_cells()[:4] if self.map50 else 4 * ["undefined"]
        return [self.first_frame, str(self.frames), *cells]


@dataclass(frozen=True)
class Comparison(Result):
    """Detectors trained with and without synthetic frames: the result of `compare`.

    Attributes:
        report: The path of report.html.
        split: The split that was scored.
        steps: The training steps of each run of the "real" and the "augmented" arm.
        map50: Each run's mAP@0.5, and the difference between the arms with its confidence interval.
        map50_95: The same for mAP@0.5:0.95.
        classes: The same for each class's AP@0.5.
        videos: The difference on each video, in the order that `evaluate_detection` lists them.
        cluster_unit: What the intervals cover besides seeds: each "video", or with too few videos
            each "block" of consecutive frames, in which case they do not cover new patients.
        clusters: The number of those videos or blocks.
        notes: Warnings about the data and the runs.
        frames: The number of frames that were scored.
        leaked_frames: The number of frames that were excluded as copies of training frames.
        model_labelled_frames: The number that were excluded because a model labelled them.
        rollbacks: For each arm, how often training diverged and restarted from a checkpoint.
        undertrained: Whether any detector has fewer steps than its method's minimum.
        undetermined: The reason why the runs support no conclusion, or None.
        unlabelled_gain: With `unlabelled`, the further difference in mAP@0.5 that a teacher and
            those frames make: from the augmented arm, as `real`, to a third arm, as `augmented`.
    """

    report: Path
    split: str
    steps: dict[str, int]
    map50: ArmDifference
    map50_95: ArmDifference
    classes: dict[str, ArmDifference]
    videos: list[VideoDifference]
    cluster_unit: ClusterUnit
    clusters: int
    notes: list[str]
    frames: int
    leaked_frames: int
    model_labelled_frames: int
    rollbacks: dict[str, int]
    undertrained: bool
    undetermined: str | None
    unlabelled_gain: ArmDifference | None = None

    @classmethod
    def from_runs(
        cls,
        real: Sequence[ScoredRun],
        augmented: Sequence[ScoredRun],
        *,
        report: Path,
        ground_truth: GroundTruth,
        steps: dict[str, int],
        notes: list[str],
    ) -> Self:
        """Compare the runs of the two arms, which were scored on `ground_truth`."""
        arms = {"real": real, "augmented": augmented}
        frames = ground_truth.frames
        real_scores, augmented_scores = ([run.precision for run in runs] for runs in arms.values())
        clusters = create_clusters(frames)
        difference = compare_precisions(real_scores, augmented_scores, clusters.frame_indices)
        rollbacks = {arm: sum(run.training.rollbacks for run in runs) for arm, runs in arms.items()}
        undertrained = any(run.training.undertrained for run in (*real, *augmented))
        rollback_notes = [
            f"Rollbacks in the {arm} arm: {count}. Each halved a diverging run's learning rate, "
            "so the arms did not train under equal conditions."
            for arm, count in rollbacks.items()
            if count
        ]
        return cls(
            report=report,
            split=ground_truth.split,
            steps=steps,
            map50=difference.map50,
            map50_95=difference.map50_95,
            classes=difference.classes,
            videos=[
                _compare_video(real_scores, augmented_scores, frames, frame_indices)
                for frame_indices in group_by_video(frames).values()
            ],
            cluster_unit=clusters.unit,
            clusters=len(clusters.frame_indices),
            notes=[*notes, *ground_truth.warnings, *rollback_notes],
            frames=len(frames),
            leaked_frames=ground_truth.leaked_count,
            model_labelled_frames=ground_truth.model_labelled_count,
            rollbacks=rollbacks,
            undertrained=undertrained,
            undetermined=explain_undetermined(difference.map50, undertrained),
        )

    def get_summary_parts(self) -> list[str | Table]:
        """Return the tables, the conclusion, the notes and the report's path."""
        return [
            self.get_table(),
            self.describe_interval(),
            self.get_video_table(),
            self.format_conclusion(),
            *self.notes,
            f"See {self.report}",
        ]

    def get_table(self) -> list[list[str]]:
        """Return each metric's means, difference, intervals and p-value as rows, with a header."""
        metrics = [(f"{name} AP@0.5", difference) for name, difference in self.classes.items()]
        metrics += [("mAP@0.5", self.map50), ("mAP@0.5:0.95", self.map50_95)]
        header = ["", "Real", "Real + synthetic", "Difference", "95% interval", "p", "Seeds only"]
        rows = [[name, *row.format_cells(), row.format_seed_interval()] for name, row in metrics]
        return [header, *rows]

    def get_video_table(self) -> list[list[str]]:
        """Return each video's mAP@0.5 and difference as rows, with a header."""
        header = ["Video", "First frame", "Frames", "Real", "Real + synthetic", "Difference"]
        rows = [[str(number), *video.format_cells()] for number, video in enumerate(self.videos, 1)]
        return [[*header, "Seeds only"], *rows]

    def describe_interval(self) -> str:
        """State which sources of variance the confidence interval and the p-value cover."""
        prefix = "The 95% interval and p cover the variance between seeds and between"
        if self.cluster_unit == "video":
            return f"{prefix} {self.clusters} videos."
        return (
            f"{prefix} {self.clusters} blocks of consecutive frames. They do not cover new "
            f"patients: that needs {MIN_VIDEO_CLUSTERS} videos with labels, and this split has "
            f"{sum(video.map50 is not None for video in self.videos)}."
        )

    def format_conclusion(self) -> str:
        """State what the confidence interval of the difference in mAP@0.5 supports."""
        if self.undetermined:
            return f"Undetermined: {self.undetermined}."
        if self.map50.low is not None and self.map50.low > 0:
            return "The synthetic frames help."
        if self.map50.high is not None and self.map50.high < 0:
            return "The synthetic frames do harm."
        return "These runs do not show that the synthetic frames help: the interval includes zero."

    def build_section(self) -> Section:
        """Return the comparison as a section of an HTML report."""
        steps = " and ".join(map(str, dict.fromkeys(self.steps.values())))
        text = (
            f"{self.format_conclusion()} Each arm trained {len(self.map50.real)} detectors for "
            f"{steps} steps, measured on {self.frames} frames of the {self.split} split. Cells "
            f"give the mean and standard deviation over seeds. {self.describe_interval()}"
        )
        arms = {"Real": self.map50.real, "Real + synthetic": self.map50.augmented}
        plot = ReportImage(plot_arms(arms, "mAP@0.5"), "Each seed, and the mean")
        return Section("Do the synthetic frames help?", text, self.get_table(), [plot], self.notes)

    def build_video_section(self) -> Section:
        """Return the difference on each video as a section of an HTML report."""
        text = "The mAP@0.5 of each video. Its 95% interval covers only the variance between seeds."
        return Section("Videos", text, self.get_video_table())


def explain_undetermined(map50: ArmDifference, undertrained: bool) -> str | None:
    """Return the reasons why `map50` supports no conclusion, or None if there are none."""
    reasons = []
    best_mean = max(fmean(map50.real), fmean(map50.augmented))
    if best_mean < MIN_LEARNED_MAP:
        reasons.append(f"neither arm learned to detect (mAP@0.5 is at most {best_mean:.3f})")
    if map50.seed_p is None:
        reasons.append("all seeds of each arm scored the same, so there is no variance to test")
    elif map50.p is None:
        reasons.append("all labels are in one block of frames, so label more held-out frames")
    if undertrained:
        reasons.append("the detectors are undertrained, so train them for more steps")
    return "; ".join(reasons) or None


def compare_map50(
    first: Sequence[ScoredRun], second: Sequence[ScoredRun], frames: Sequence[Frame]
) -> ArmDifference:
    """Return the gain of `second` over `first`, with an interval over seeds and `frames`."""
    first_scores, second_scores = ([run.precision for run in runs] for runs in (first, second))
    return compare_precisions(
        first_scores, second_scores, create_clusters(frames).frame_indices
    ).map50


def describe_unlabelled_gain(gain: ArmDifference, undertrained: bool) -> str:
    """State the contribution of unlabelled frames, apart from that of the synthetic ones."""
    if reason := explain_undetermined(gain, undertrained):
        return f"The contribution of the unlabelled frames is undetermined: {reason}."
    return (
        f"The unlabelled frames contribute {gain.difference:+.3f} in mAP@0.5 "
        f"(95% interval {gain.format_interval()}), from {fmean(gain.real):.3f} without them."
    )


def _compare_video(
    real: Sequence[AveragePrecision],
    augmented: Sequence[AveragePrecision],
    frames: Sequence[Frame],
    frame_indices: Sequence[int],
) -> VideoDifference:
    def score_arm(runs: Sequence[AveragePrecision]) -> list[float]:
        scores = (run.compute_subset_map50(frame_indices) for run in runs)
        return [score for score in scores if score is not None]

    [first_frame] = compute_content_digests([frames[frame_indices[0]]])
    real_scores = score_arm(real)
    map50 = ArmDifference.from_scores(real_scores, score_arm(augmented)) if real_scores else None
    return VideoDifference(first_frame, len(frame_indices), map50)
