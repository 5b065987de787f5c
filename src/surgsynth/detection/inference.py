"""From images to detections: letterboxing, batching, non-maximum suppression and box voting."""

from collections.abc import Iterable, Iterator
from itertools import batched

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.ops import batched_nms

from surgsynth.core.geometry import get_image_size
from surgsynth.core.types import ImageArray
from surgsynth.data.transforms import images_to_tensor
from surgsynth.detection.detections import Detections
from surgsynth.detection.letterbox import BoxArray, letterbox_image, resize_fast, unletterbox_boxes
from surgsynth.detection.network import DetectorNetwork
from surgsynth.runtime.device import Runtime

CPU_BATCH_SIZE = 8
CUDA_BATCH_SIZE = 64
MAX_CANDIDATES = 1000
MAX_DETECTIONS = 100
MIN_VOTE_RATIO = 0.25
"""A candidate votes on a box only above this fraction of the box's score. The cutoff is relative,
so that a box does not depend on `confidence`."""


def iter_detections(
    network: DetectorNetwork,
    runtime: Runtime,
    images: Iterable[ImageArray],
    confidence: float,
    iou: float | None = None,
) -> Iterator[Detections]:
    """Yield the detections of each of `images`, which may differ in size, one batch at a time."""
    iou = network.nms_iou_threshold if iou is None else iou
    batch_size = CUDA_BATCH_SIZE if runtime.device.type == "cuda" else CPU_BATCH_SIZE
    size = network.spec.size
    for batch in batched(images, batch_size):
        canvases = np.stack([letterbox_image(image, size, resize_fast) for image in batch])
        with torch.inference_mode(), runtime.autocast():
            outputs = network(images_to_tensor(torch.from_numpy(canvases), runtime.device))
        boxes, scores = (output.float().cpu().numpy() for output in outputs)
        for index, image in enumerate(batch):
            yield _postprocess(network, image, boxes[index], scores[index], confidence, iou)


def _postprocess(
    network: DetectorNetwork,
    image: ImageArray,
    boxes: BoxArray,
    class_scores: NDArray[np.float32],
    confidence: float,
    iou: float,
) -> Detections:
    """Reduce `boxes` [candidates, 4] and `class_scores` [candidates, classes] to detections."""
    indices = _rank_candidates(class_scores.ravel(), confidence * MIN_VOTE_RATIO)
    box_indices, class_ids = np.divmod(indices, class_scores.shape[1])
    boxes = boxes[box_indices]
    scores = class_scores[box_indices, class_ids]

    # Scores are sorted, and no candidate suppresses a higher one, so NMS needs only a prefix.
    count = np.count_nonzero(scores >= confidence)
    nms_inputs = [torch.from_numpy(array[:count]) for array in (boxes, scores, class_ids)]
    keep = batched_nms(*nms_inputs, iou).numpy()[:MAX_DETECTIONS]
    kept_boxes = boxes[keep]
    if network.use_box_voting:
        is_voter = compute_pairwise_iou(kept_boxes, boxes) > network.nms_iou_threshold
        is_voter &= class_ids[keep, None] == class_ids
        is_voter &= scores > MIN_VOTE_RATIO * scores[keep, None]
        votes = is_voter * scores
        kept_boxes = (votes / np.maximum(votes.sum(1, keepdims=True), 1e-9)) @ boxes

    kept_boxes = unletterbox_boxes(kept_boxes, get_image_size(image), network.spec.size)
    has_area = (kept_boxes[:, 2:] > kept_boxes[:, :2]).all(1)
    keep = keep[has_area]
    return Detections(
        kept_boxes[has_area], scores[keep], class_ids[keep], image, network.class_names
    )


def _rank_candidates(scores: NDArray[np.float32], min_score: float) -> NDArray[np.intp]:
    """Return the indices of the highest `scores` from `min_score` up, highest first."""
    if len(scores) > MAX_CANDIDATES and np.count_nonzero(scores >= min_score) > MAX_CANDIDATES:
        min_score = -np.partition(-scores, MAX_CANDIDATES - 1)[MAX_CANDIDATES - 1]
    indices = np.flatnonzero(scores >= min_score)
    return indices[np.argsort(-scores[indices], kind="stable")[:MAX_CANDIDATES]]


def compute_pairwise_iou(first: BoxArray, second: BoxArray) -> NDArray[np.float32]:
    """Return [len(first), len(second)]. For a few boxes, NumPy is faster than torchvision."""
    x1, y1, x2, y2 = first.T[..., None]
    other_x1, other_y1, other_x2, other_y2 = np.ascontiguousarray(second.T)
    widths = np.maximum(np.minimum(x2, other_x2) - np.maximum(x1, other_x1), 0)
    heights = np.maximum(np.minimum(y2, other_y2) - np.maximum(y1, other_y1), 0)
    intersections = widths * heights
    areas = (x2 - x1) * (y2 - y1) + (other_x2 - other_x1) * (other_y2 - other_y1)
    return intersections / np.maximum(areas - intersections, 1e-9)
