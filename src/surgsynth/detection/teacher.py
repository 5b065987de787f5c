"""The first stage of a run with unlabelled frames: a `dinov2` teacher trains, and labels them."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from surgsynth.core.types import Boxes, Frame
from surgsynth.data.digests import compute_content_digests
from surgsynth.detection.detections import Detections
from surgsynth.detection.evaluate import load_images
from surgsynth.detection.inference import compute_pairwise_iou
from surgsynth.detection.model import Detector
from surgsynth.metrics.tip_error import match_tips
from surgsynth.models.registry import MethodSpec, get_method
from surgsynth.models.run_directory import RunDirectory
from surgsynth.training.budget import Budget
from surgsynth.training.job import TrainingJob
from surgsynth.training.launch import TrainingPlan, run_training
from surgsynth.utils.documents import Document
from surgsynth.utils.filesystem import write_atomically
from surgsynth.utils.logging import get_logger
from surgsynth.utils.sequences import subsample_evenly

logger = get_logger(__name__)

TEACHER_METHOD = "dinov2"
TEACHER_DIRECTORY = "teacher"
PSEUDO_LABELS_FILE = "pseudo_labels.json"
TRAINING_FRACTION = 0.4
LABELLING_FRACTION = 0.15
"""The fractions of `minutes` for the teacher's training, and at most for its predictions."""
MIN_LABEL_CONFIDENCE = 0.35
MIN_IGNORED_CONFIDENCE = 0.2
"""A detection between the two confidences is trained on as neither object nor background."""
RECALL_FRAME_COUNT = 12
MIN_TRAINING_RECALL = 0.5
"""A teacher that misses more would teach the student that tools are background."""
MAX_LABEL_IOU = 0.5
"""A detection that overlaps a more confident label more than this is the same instrument."""
SHARED_SETTINGS = ("precision", "checkpoint_seconds", "tensorboard", "flip", "fresh_composites")


class FrameLabels(BaseModel):
    boxes: Boxes
    ignored_boxes: Boxes


class PseudoLabels(Document):
    format: str = "surgsynth-pseudo-labels"
    version: int = 1
    model_labelled: bool = True
    teacher: str
    """The digest of the model that predicted the labels."""
    seconds: float
    """The wall-clock time of the teacher's training and predictions."""
    frames: dict[str, FrameLabels]
    """By frame id."""


@dataclass(frozen=True)
class Teacher:
    student_job: TrainingJob
    labelled: Sequence[Frame]
    unlabelled: Sequence[Frame]
    create_plan: Callable[[TrainingJob], TrainingPlan]
    steps: int | None
    """The teacher's counterpart of the student's step budget."""

    def run_stage(self) -> float:
        """Train and predict, unless that is done. Return the seconds that it took."""
        runtime = self.student_job.runtime
        path = self.student_job.run.path / PSEUDO_LABELS_FILE
        is_done = path.is_file()
        runtime.barrier()
        if not is_done:
            logger.info(f"Training the {TEACHER_METHOD} teacher.")
            job = self._create_job()
            result = run_training(job, lambda: self.create_plan(job), keep_text=True)
            if runtime.is_main_process:
                labels = self._predict_labels(Detector(result.model, runtime), 60 * result.minutes)
                write_atomically(path, labels.encode())
            runtime.barrier()
        return self._read_labels().seconds

    def read_frames(self) -> list[Frame]:
        """Return the frames that `run_stage` labelled."""
        labels = self._read_labels().frames
        digests = compute_content_digests(self.unlabelled)
        return [
            replace(frame, **dict(labels[digest]), model_labelled=True)
            for frame, digest in zip(self.unlabelled, digests, strict=True)
            if digest in labels
        ]

    def _read_labels(self) -> PseudoLabels:
        path = self.student_job.run.path / PSEUDO_LABELS_FILE
        return PseudoLabels.parse(path.read_bytes(), path)

    def _create_job(self) -> TrainingJob:
        student = self.student_job
        method = get_teacher_method()
        minutes = student.budget.minutes
        settings = {name: getattr(student.config, name) for name in SHARED_SETTINGS}
        return replace(
            student,
            method=method,
            run=RunDirectory(student.run.path / TEACHER_DIRECTORY),
            config=student.config if student.method == method else method.config_class(**settings),
            budget=Budget(minutes and TRAINING_FRACTION * minutes, self.steps),
            pretrained=student.pretrained if student.method == method else None,
        )

    def _predict_labels(self, detector: Detector, training_seconds: float) -> PseudoLabels:
        start_time = time.monotonic()
        timeout = LABELLING_FRACTION * 60 * (self.student_job.budget.minutes or math.inf)
        frames = _interleave_frames(self.unlabelled)
        if (recall := self._compute_training_recall(detector)) < MIN_TRAINING_RECALL:
            logger.warning(
                f"The teacher finds only {recall:.0%} of the tools in its own training frames, so "
                "`unlabelled` is not used. Start a new run with more `minutes` or `steps`."
            )
            frames = []
        stream = detector.predict_stream(load_images(frames, "Labelling"), MIN_IGNORED_CONFIDENCE)
        labels = {}
        for digest, detections in zip(compute_content_digests(frames), stream, strict=True):
            labels[digest] = select_labels(detections)
            if time.monotonic() - start_time > timeout:
                break
        logger.info(
            f"{len(labels)} of {len(self.unlabelled)} unlabelled frames are model-labelled."
        )
        seconds = training_seconds + time.monotonic() - start_time
        return PseudoLabels(teacher=detector.header.digest, seconds=seconds, frames=labels)

    def _compute_training_recall(self, detector: Detector) -> float:
        frames = [frame for frame in self.labelled if frame.boxes]
        frames = subsample_evenly(frames, RECALL_FRAME_COUNT)
        stream = detector.predict_stream(load_images(frames, "Checking"), MIN_LABEL_CONFIDENCE)
        matches = [
            match_tips(frame.boxes or (), select_labels(detections).boxes, frame.size)
            for frame, detections in zip(frames, stream, strict=True)
        ]
        hit_count = sum(len(match.errors) for match in matches)
        return hit_count / (hit_count + sum(match.false_negatives for match in matches))


def get_teacher_method() -> MethodSpec:
    return get_method("detection", TEACHER_METHOD)


def select_labels(detections: Detections) -> FrameLabels:
    """Divide `detections`, which are sorted by score, into labels and ignored regions."""
    ious = compute_pairwise_iou(detections.boxes_xyxy, detections.boxes_xyxy)
    is_label = np.zeros(len(detections), bool)
    is_ignored = np.zeros(len(detections), bool)
    for index, score in enumerate(detections.scores):
        if not (ious[index, is_label] > MAX_LABEL_IOU).any():
            (is_label if score >= MIN_LABEL_CONFIDENCE else is_ignored)[index] = True
    boxes, ignored_boxes = (
        tuple(box for box, _ in detections.select(mask).to_normalized())
        for mask in (is_label, is_ignored)
    )
    return FrameLabels(boxes=boxes, ignored_boxes=ignored_boxes)


def _interleave_frames(frames: Sequence[Frame], stride: int = 16) -> list[Frame]:
    """Reorder `frames`, so that a timeout leaves a sample of the whole footage."""
    return [frame for offset in range(stride) for frame in frames[offset::stride]]
