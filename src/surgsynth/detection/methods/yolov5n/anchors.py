"""Matching of boxes to anchors, and fitting of anchors to a dataset."""

import numpy as np
import torch
from scipy.cluster.vq import kmeans
from torch import Tensor

MAX_SIZE_RATIO = 4
MIN_RECALL = 0.98


def match_anchors(box_wh: Tensor, anchors: Tensor) -> Tensor:
    """Return [boxes, anchors]: whether width and height are both within `MAX_SIZE_RATIO`."""
    ratios = box_wh[:, None] / anchors
    return ratios.maximum(1 / ratios).amax(-1) < MAX_SIZE_RATIO


def fit_anchors(anchors: Tensor, box_wh: Tensor) -> Tensor:
    """Return `anchors`, unless their recall is below `MIN_RECALL` and k-means improves it."""

    def compute_recall(candidates: Tensor) -> float:
        return float(match_anchors(box_wh, candidates.view(-1, 2)).any(1).float().mean())

    if compute_recall(anchors) >= MIN_RECALL:
        return anchors
    anchor_count = anchors.numel() // 2
    log_wh = box_wh.clamp_min(1).log().numpy()
    log_centroids, _ = kmeans(log_wh, min(anchor_count, len(log_wh)), seed=0)
    centroids = np.resize(np.exp(log_centroids), (anchor_count, 2))
    fitted_anchors = torch.from_numpy(centroids[centroids.prod(1).argsort()]).view_as(anchors)
    return max(anchors, fitted_anchors, key=compute_recall)
