"""The command `surgsynth evaluate detection`."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean

import numpy as np

from surgsynth.core.types import Detection, Frame, ImageArray
from surgsynth.data.dataset import open_dataset
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.frame_loader import load_frames
from surgsynth.data.labelled_frames import (
    describe_untrained_classes,
    require_known_classes,
    select_evaluation_frames,
)
from surgsynth.detection.evaluation_report import build_worst_section, write_evaluation_report
from surgsynth.detection.evaluation_result import DetectionEvaluation, VideoEvaluation
from surgsynth.detection.leakage import Exposure, GroundTruth, load_exposure, require_ground_truth
from surgsynth.detection.model import Detector
from surgsynth.detection.network import AP_CONFIDENCE_THRESHOLD, DEFAULT_CONFIDENCE
from surgsynth.detection.videos import group_by_video
from surgsynth.metrics.average_precision import AveragePrecision, compute_average_precision
from surgsynth.metrics.box_matching import (
    CONFIDENCE_GRID,
    BoxMatch,
    ConfusionMatrix,
    MatchCounts,
    count_matches,
    match_boxes,
    select_best_confidence,
)
from surgsynth.metrics.tip_error import TipMatches, match_tips
from surgsynth.models.spec import ModelHeader
from surgsynth.runtime.device import Runtime
from surgsynth.utils.filesystem import PathLike, stage_directory
from surgsynth.utils.logging import get_logger
from surgsynth.utils.progress import track_progress

logger = get_logger(__name__)


class _ScoredFrame:
    """The matches of one frame's `detections`, which have `detect`'s per-class limit."""

    def __init__(self, frame: Frame, detections: Sequence[Detection]) -> None:
        self.frame = frame
        self.targets = frame.boxes or ()
        self.reported = [item for item in detections if item.confidence >= DEFAULT_CONFIDENCE]
        self.matches = match_boxes(self.targets, detections, frame.ignored_boxes)
        self.agnostic_matches = match_boxes(
            self.targets, self.reported, frame.ignored_boxes, class_agnostic=True
        )
        boxes = [box for box, _ in self.reported]
        self.tips = match_tips(self.targets, boxes, frame.size, frame.ignored_boxes)

    def match_tip_positions(self, class_name: str) -> TipMatches:
        targets = [box for box in self.targets if box.name == class_name]
        boxes = [box for box, _ in self.reported if box.name == class_name]
        return match_tips(
            targets, boxes, self.frame.size, self.frame.ignored_boxes, require_inside=True
        )


def evaluate_detection(
    run: PathLike,
    data: PathLike,
    *,
    split: str | None = None,
    out: PathLike | None = None,
    device: str = "auto",
) -> DetectionEvaluation:
    """Measure a detector's average precision, F1 and tip error, by class and by video.

    Model-labelled frames are never scored. Copies of the detector's training frames are scored
    only if `split` is "train".

    Args:
        run: A detection run directory or model file.
        data: A dataset with YOLO, VOC or COCO boxes.
        split: "train", "val" or "test". The default is test, or else val, or else train.
        out: A new or empty directory for report.html. By default no file is written.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The metrics, and the counts of excluded frames.
    """
    detector = Detector(run, Runtime.create(device))
    dataset = open_dataset(data)
    logger.info(dataset.describe())
    split_name, labelled_frames = select_evaluation_frames(dataset, split)
    labels = (frame.boxes for frame in labelled_frames if not frame.model_labelled)
    require_known_classes(dataset.root, labels, detector.class_names, "the model's")
    if split and split_name == "train":
        exposure = Exposure(warnings=["With `split='train'`, training frames are scored too."])
    else:
        exposure = load_exposure(run, detector.header, dataset)
    ground_truth = require_ground_truth(dataset, split_name, exposure)
    frames = ground_truth.frames

    with stage_directory(Path(out)) if out else nullcontext() as directory:
        # AP is COCO's, over all detections. The other metrics count those that `detect` reports.
        all_detections = []
        scored_frames = []
        stream = detector.predict_stream(load_images(frames), AP_CONFIDENCE_THRESHOLD, None, 0)
        for frame, detections in zip(frames, stream, strict=True):
            all_detections.append(detections.to_normalized())
            limited = detector.limit_per_class(detections).to_normalized()
            scored_frames.append(_ScoredFrame(frame, limited))
        precision = score_detections(frames, all_detections)
        f1_curves = {
            name: [counts.f1 for counts in _count_class(scored_frames, name, CONFIDENCE_GRID)]
            for name in precision.classes
        }
        evaluation = _create_evaluation(
            ground_truth, detector.header, precision, scored_frames, f1_curves
        )
        if directory:
            reported = [scored.reported for scored in scored_frames]
            tips = [scored.tips for scored in scored_frames]
            worst_frames = build_worst_section(frames, reported, tips, detector.class_names)
            write_evaluation_report(
                directory / "report.html", evaluation, precision.curves, f1_curves, worst_frames
            )
    return evaluation


def load_images(frames: Sequence[Frame], description: str = "Detecting") -> Iterable[ImageArray]:
    """Decode `frames` at their original size, with a progress bar."""
    return track_progress(load_frames(frames, None), description, len(frames))


def score_detections(
    frames: Sequence[Frame], detections: Sequence[Sequence[Detection]]
) -> AveragePrecision:
    """Compute COCO average precision, given the `detections` of each of `frames`."""
    labels = [frame.boxes or () for frame in frames]
    return compute_average_precision(labels, detections, [frame.ignored_boxes for frame in frames])


def _create_evaluation(
    ground_truth: GroundTruth,
    header: ModelHeader,
    precision: AveragePrecision,
    scored_frames: Sequence[_ScoredFrame],
    f1_curves: dict[str, list[float]],
) -> DetectionEvaluation:
    tips = [scored.tips for scored in scored_frames]
    errors = [error for match in tips for error in match.errors]
    median, p90 = np.percentile(errors, [50, 90]).tolist() if errors else (None, None)
    classes = {
        name: ap._asdict() | _evaluate_class(scored_frames, name)
        for name, ap in precision.classes.items()
    }
    agnostic_matches = (match for scored in scored_frames for match in scored.agnostic_matches)
    suggested_confidence, suggested_f1 = select_best_confidence(f1_curves.values())
    return DetectionEvaluation(
        split=ground_truth.split,
        frames=len(scored_frames),
        map50=precision.mean.ap50,
        map50_95=precision.mean.ap50_95,
        precision=fmean(metrics["precision"] for metrics in classes.values()),
        recall=fmean(metrics["recall"] for metrics in classes.values()),
        f1=fmean(metrics["f1"] for metrics in classes.values()),
        tip_f1=fmean(metrics["tip_f1"] for metrics in classes.values()),
        classes=classes,
        confusion=ConfusionMatrix.from_matches(agnostic_matches, sorted(header.spec.classes)),
        videos=[
            _evaluate_video(name, frame_indices, scored_frames, precision)
            for name, frame_indices in group_by_video(ground_truth.frames).items()
        ],
        suggested_confidence=suggested_confidence,
        suggested_f1=suggested_f1,
        tip_error=median,
        tip_error_p90=p90,
        found=len(errors),
        missed=sum(match.false_negatives for match in tips),
        spurious=sum(match.false_positives for match in tips),
        leaked_frames=ground_truth.leaked_count,
        model_labelled_frames=ground_truth.model_labelled_count,
        undertrained=header.undertrained,
        notes=[
            *header.get_warnings(),
            *ground_truth.warnings,
            *describe_untrained_classes(ground_truth.frames, header.spec.classes),
        ],
    )


def _count_class(
    scored_frames: Sequence[_ScoredFrame], class_name: str, thresholds: Sequence[float]
) -> list[MatchCounts]:
    matches = [
        match
        for match in _list_matches(scored_frames)
        if class_name in (match.target_class, match.detected_class)
    ]
    return count_matches(matches, thresholds)


def _evaluate_class(scored_frames: Sequence[_ScoredFrame], class_name: str) -> dict[str, float]:
    [counts] = _count_class(scored_frames, class_name, [DEFAULT_CONFIDENCE])
    tips = [scored.match_tip_positions(class_name) for scored in scored_frames]
    tip_counts = MatchCounts(
        true_positives=sum(len(match.errors) for match in tips),
        false_positives=sum(match.false_positives for match in tips),
        false_negatives=sum(match.false_negatives for match in tips),
    )
    return {
        "precision": counts.precision,
        "recall": counts.recall,
        "f1": counts.f1,
        "tip_f1": tip_counts.f1,
    }


def _evaluate_video(
    name: str,
    frame_indices: Sequence[int],
    scored_frames: Sequence[_ScoredFrame],
    precision: AveragePrecision,
) -> VideoEvaluation:
    video_frames = [scored_frames[index] for index in frame_indices]
    [counts] = count_matches(_list_matches(video_frames), [DEFAULT_CONFIDENCE])
    [first_frame] = compute_content_digests([video_frames[0].frame])
    map50 = precision.compute_subset_map50(frame_indices)
    return VideoEvaluation(
        name=name,
        first_frame=first_frame,
        frames=len(video_frames),
        map50=map50,
        precision=counts.precision if counts.true_positives + counts.false_positives else None,
        recall=None if map50 is None else counts.recall,
        f1=None if map50 is None else counts.f1,
    )


def _list_matches(scored_frames: Sequence[_ScoredFrame]) -> list[BoxMatch]:
    return [match for scored in scored_frames for match in scored.matches]
