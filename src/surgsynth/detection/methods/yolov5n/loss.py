"""The box, objectness and class losses of YOLOv5."""

import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.detection.box_ops import compute_ciou, convert_to_center_wh, make_cell_grid
from surgsynth.detection.data import Batch
from surgsynth.detection.methods.yolov5n.anchors import match_anchors
from surgsynth.detection.methods.yolov5n.network import STRIDES
from surgsynth.training.method import Losses

BOX_WEIGHT = 0.05
CLASS_WEIGHT = 0.5 / 80
LEVEL_WEIGHTS = (4.0, 1.0, 0.4)


def compute_yolo_losses(
    levels: list[tuple[Tensor, Tensor]], anchors: Tensor, batch: Batch
) -> Losses:
    """Return the losses of the outputs of `YoloNetwork.forward_raw`, summed over the batch."""
    is_object = batch.is_object
    image_indices = is_object.nonzero()[:, 0]
    target_boxes = batch.boxes_xyxy[is_object]
    target_class_ids = batch.class_ids[is_object]
    objectness_weight = (max(batch.images.shape[2:]) / 640) ** 2
    zero = batch.images.new_zeros((), dtype=torch.float32)
    losses = dict.fromkeys(("box", "objectness", "class"), zero)
    for level, (boxes, logits) in enumerate(levels):
        stride = STRIDES[level]
        box_indices, anchor_indices, cells = assign_targets(
            target_boxes, anchors[level], stride, boxes.shape[1:3]
        )
        matches = (image_indices[box_indices], cells[:, 1], cells[:, 0], anchor_indices)
        objectness = logits.new_zeros(logits.shape[:-1])
        class_count = logits.shape[-1] - 1
        if len(box_indices):
            ciou = compute_ciou(boxes[matches], target_boxes[box_indices])
            losses["box"] = losses["box"] + BOX_WEIGHT * (1 - ciou).mean()
            # If two boxes match one anchor of one cell, the higher CIoU is its target.
            offsets = map(torch.mul, matches, objectness.stride())
            objectness.view(-1).scatter_reduce_(0, sum(offsets, zero.long()), ciou.detach(), "amax")
        if len(box_indices) and class_count > 1:
            one_hot = F.one_hot(target_class_ids[box_indices], class_count).float()
            loss = F.binary_cross_entropy_with_logits(logits[matches][:, 1:], one_hot)
            losses["class"] = losses["class"] + CLASS_WEIGHT * class_count * loss
        centers = stride * (make_cell_grid(logits.shape[1], logits.shape[2], logits.device) + 0.5)
        is_ignored = batch.compute_ignore_mask(centers.flatten(0, 1), stride)
        weights = ~is_ignored.view(*logits.shape[:3], 1) | (objectness > 0)
        loss = F.binary_cross_entropy_with_logits(logits[..., 0], objectness, weights.float())
        losses["objectness"] = (
            losses["objectness"] + objectness_weight * LEVEL_WEIGHTS[level] * loss
        )
    return {name: loss * len(batch.images) for name, loss in losses.items()}


def assign_targets(
    boxes: Tensor, anchors: Tensor, stride: int, grid_shape: torch.Size
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the box index, anchor index and cell (x, y) of each match on one level.

    A box matches in the cell of its center, and in the two neighbors nearest to that center.
    """
    centers, box_wh = convert_to_center_wh(boxes)
    box_indices, anchor_indices = match_anchors(box_wh, anchors).nonzero(as_tuple=True)
    points = centers[box_indices] / stride
    directions = torch.where(points.frac() < 0.5, -1, 1)
    offsets = torch.tensor([[0, 0], [1, 0], [0, 1]], device=boxes.device)
    cells = (points.long() + offsets[:, None] * directions).flatten(0, 1)
    is_inside = ((cells >= 0) & (cells < cells.new_tensor(grid_shape[::-1]))).all(1)
    return box_indices.repeat(3)[is_inside], anchor_indices.repeat(3)[is_inside], cells[is_inside]
