"""The losses of `CenterHead`. Each cell near a box's center regresses the box and its own CIoU."""

import torch
from torch.nn import functional as F

from surgsynth.detection.box_ops import compute_ciou, convert_to_center_wh
from surgsynth.detection.center_head import CenterOutputs
from surgsynth.detection.data import Batch
from surgsynth.training.method import Losses

HEATMAP_STD_FRACTION = 0.15
"""The standard deviation of a box's Gaussian heatmap, as a fraction of its width and height."""
BOX_WEIGHT = 2.0
MIN_FOREGROUND_WEIGHT = 0.01
"""A cell with at least this heatmap value is trained on even inside an ignored region."""


def compute_center_losses(outputs: CenterOutputs, batch: Batch) -> Losses:
    boxes, logits, cell_centers, stride = outputs
    centers, box_wh = convert_to_center_wh(batch.boxes_xyxy[:, None])  # [batch, 1, boxes, 2]
    stds = (HEATMAP_STD_FRACTION * box_wh).clamp_min(stride / 2)
    heatmaps = torch.exp(-((cell_centers[:, None] - centers) / stds).square().sum(-1) / 2)
    is_object = batch.is_object
    heatmaps = heatmaps / heatmaps.amax(1, keepdim=True) * is_object[:, None]

    centerness, box_indices = heatmaps.max(-1)  # [batch, cells]
    ciou = compute_ciou(boxes, batch.boxes_xyxy.take_along_dim(box_indices[..., None], dim=1))
    # Each box has the same total weight, however many cells it covers.
    weights = centerness / heatmaps.sum(1).clamp_min(1).take_along_dim(box_indices, dim=1)
    box_loss = (weights * (1 - ciou)).sum() / is_object.sum().clamp_min(1)

    quality = centerness * ciou.detach().clamp_min(0.1).sqrt()
    class_ids = batch.class_ids.take_along_dim(box_indices, dim=1).clamp_min(0)
    targets = torch.zeros_like(logits).scatter_(-1, class_ids[..., None], quality[..., None])
    # Quality focal loss (Li et al., 2020) down-weights the many easy background cells.
    cross_entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    focal_loss = cross_entropy * (logits.sigmoid() - targets).square()
    is_ignored = batch.compute_ignore_mask(cell_centers, stride)
    is_ignored &= centerness < MIN_FOREGROUND_WEIGHT
    focal_loss = focal_loss.masked_fill(is_ignored[..., None], 0)
    return {"class": focal_loss.sum() / centerness.sum().clamp_min(1), "box": BOX_WEIGHT * box_loss}
