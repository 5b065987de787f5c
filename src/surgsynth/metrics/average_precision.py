"""COCO average precision (Lin et al., 2014), computed by pycocotools."""

import io
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from surgsynth.core.types import Box, Detection

_RECALL_THRESHOLDS = np.linspace(0, 1, 101)


class ApScores(NamedTuple):
    """AP at an IoU of 0.5, and its mean over the IoU thresholds 0.5, 0.55, ..., 0.95."""

    ap50: float
    ap50_95: float


class RankedMatches(NamedTuple):
    """The matches that pycocotools found for one class, in order of decreasing confidence."""

    target_counts: NDArray[np.int64]
    """[frames]: the number of targets in each frame."""
    frame_indices: NDArray[np.int64]
    """[detections]: the frame of each detection."""
    matched_ranks: NDArray[np.int64]
    """[matched]: the detections that match a target or a crowd region at any IoU threshold."""
    is_true_positive: NDArray[np.bool_]
    """[IoU thresholds, matched]"""
    is_ignored: NDArray[np.bool_]
    """[IoU thresholds, matched]"""

    def compute_scores(self, frame_weights: NDArray[np.float64]) -> ApScores:
        """Repeat `COCOeval.accumulate` with `frame_weights`, which must keep a target.

        Interpolated precision changes only at matched detections, so the others are only counted.
        """
        weights = frame_weights[self.frame_indices]
        matched_weights = weights[self.matched_ranks]
        true_positives = (self.is_true_positive * matched_weights).cumsum(1)
        ignored = (self.is_ignored * matched_weights).cumsum(1)
        positives = weights.cumsum()[self.matched_ranks] - ignored
        recalls = true_positives / (frame_weights @ self.target_counts)
        # The appended 0 is the precision at recalls that are never reached.
        precisions = np.pad(true_positives / (positives + np.spacing(1)), ((0, 0), (0, 1)))
        envelopes = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
        scores = [
            float(envelope[recall.searchsorted(_RECALL_THRESHOLDS)].mean())
            for envelope, recall in zip(envelopes, recalls, strict=True)
        ]
        return ApScores(scores[0], fmean(scores))


class AveragePrecision(NamedTuple):
    classes: dict[str, ApScores]
    """Scores of the classes that have a target. A class with no detection scores 0."""
    curves: dict[str, list[float]]
    """Per-class precision at an IoU of 0.5, for the recalls 0, 0.01, ..., 1."""
    matches: dict[str, RankedMatches]
    frame_count: int

    @property
    def mean(self) -> ApScores:
        return ApScores(*map(fmean, zip(*self.classes.values(), strict=True)))

    def reweight_frames(self, frame_weights: NDArray[np.float64]) -> dict[str, ApScores]:
        """Score the classes that keep a target if frame i counts `frame_weights[i]` times."""
        return {
            name: matches.compute_scores(frame_weights)
            for name, matches in self.matches.items()
            if frame_weights @ matches.target_counts
        }

    def compute_subset_map50(self, frame_indices: Sequence[int]) -> float | None:
        """Return the mAP@0.5 of the frames at `frame_indices`, or None if they have no target."""
        frame_weights = np.bincount(frame_indices, minlength=self.frame_count).astype(float)
        classes = self.reweight_frames(frame_weights)
        return fmean(scores.ap50 for scores in classes.values()) if classes else None


def compute_average_precision(
    targets: Sequence[Sequence[Box]],
    detections: Sequence[Sequence[Detection]],
    ignored: Sequence[Sequence[Box]] = (),
) -> AveragePrecision:
    """Score per-frame `detections` against per-frame `targets`, which need at least one box.

    `ignored` holds each frame's crowd regions: an unmatched detection of a region's class that
    lies in it is neither a true nor a false positive.
    """
    class_names = sorted({box.name for boxes in targets for box in boxes})
    labels = [[Detection(box, 1) for box in boxes] for boxes in targets]
    crowds = [[Detection(box, 1) for box in boxes] for boxes in ignored]
    ground_truth = _list_annotations(labels, class_names)
    ground_truth += _list_annotations(crowds, class_names, is_crowd=True)
    predictions = _list_annotations(detections, class_names)
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        evaluation = COCOeval(
            _build_coco(ground_truth, len(targets), len(class_names)),
            _build_coco(predictions, len(targets), len(class_names)),
            "bbox",
        )
        evaluation.params.areaRng = evaluation.params.areaRng[:1]  # all areas
        evaluation.params.maxDets = evaluation.params.maxDets[-1:]  # 100 per image
        evaluation.evaluate()
        evaluation.accumulate()
    # [classes, IoU thresholds, recalls]
    precisions = evaluation.eval["precision"][..., 0, 0].transpose(2, 0, 1)
    result = AveragePrecision({}, {}, {}, len(targets))
    for class_id, (name, precision) in enumerate(zip(class_names, precisions, strict=True)):
        result.classes[name] = ApScores(float(precision[0].mean()), float(precision.mean()))
        result.curves[name] = precision[0].tolist()
        records = [row for row in evaluation.evalImgs if row and row["category_id"] == class_id]
        result.matches[name] = _rank_matches(records, len(targets))
    return result


def _rank_matches(records: Sequence[dict[str, Any]], frame_count: int) -> RankedMatches:
    """Merge one class's results of `COCOeval.evaluateImg`."""

    def concatenate_field(key: str) -> NDArray[Any]:
        return np.concatenate([record[key] for record in records], axis=-1)

    image_ids = [record["image_id"] for record in records]
    target_counts = np.zeros(frame_count, np.int64)
    target_counts[image_ids] = [np.count_nonzero(record["gtIgnore"] == 0) for record in records]
    order = np.argsort(-concatenate_field("dtScores"), kind="stable")
    frame_indices = np.repeat(image_ids, [len(record["dtScores"]) for record in records])[order]
    is_ignored = concatenate_field("dtIgnore")[:, order] > 0
    is_true_positive = (concatenate_field("dtMatches")[:, order] > 0) & ~is_ignored
    ranks = np.flatnonzero((is_true_positive | is_ignored).any(0))
    return RankedMatches(
        target_counts, frame_indices, ranks, is_true_positive[:, ranks], is_ignored[:, ranks]
    )


def _list_annotations(
    frames: Sequence[Iterable[Detection]], class_names: Sequence[str], is_crowd: bool = False
) -> list[dict[str, Any]]:
    """Return COCO annotations in normalized coordinates, to which IoU is invariant."""
    return [
        {
            "image_id": image_id,
            "category_id": class_names.index(name),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            "score": confidence,
            "iscrowd": int(is_crowd),
        }
        for image_id, detections in enumerate(frames)
        for (name, x1, y1, x2, y2), confidence in detections
        if name in class_names
    ]


def _build_coco(annotations: Sequence[dict[str, Any]], image_count: int, class_count: int) -> Any:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(image_count)],
        "categories": [{"id": index} for index in range(class_count)],
        "annotations": [{"id": index, **fields} for index, fields in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco
