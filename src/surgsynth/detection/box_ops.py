"""Tensor operations on boxes. Unless stated otherwise, a box is x1, y1, x2, y2 on the last axis."""

import math

import torch
from torch import Tensor

_EPSILON = 1e-7


def compute_ciou(first: Tensor, second: Tensor) -> Tensor:
    """Return the complete IoU (Zheng et al., 2020) of paired boxes of shape [..., 4].

    torchvision's is NaN for a box of zero height, which an untrained network can predict.
    """
    first_min, first_max = first.split(2, -1)
    second_min, second_max = second.split(2, -1)
    first_wh = first_max - first_min
    second_wh = second_max - second_min
    overlap_wh = first_max.minimum(second_max) - first_min.maximum(second_min)
    intersection = overlap_wh.clamp_min(0).prod(-1)
    iou = intersection / (first_wh.prod(-1) + second_wh.prod(-1) - intersection + _EPSILON)
    enclosing_wh = first_max.maximum(second_max) - first_min.minimum(second_min)
    squared_diagonal = enclosing_wh.square().sum(-1)
    squared_distance = ((first_min + first_max - second_min - second_max) / 2).square().sum(-1)
    first_angle = torch.atan(first_wh[..., 0] / (first_wh[..., 1] + _EPSILON))
    second_angle = torch.atan(second_wh[..., 0] / (second_wh[..., 1] + _EPSILON))
    aspect_penalty = (2 / math.pi * (first_angle - second_angle)).square()
    alpha = (aspect_penalty / (1 - iou + aspect_penalty + _EPSILON)).detach()
    return iou - squared_distance / (squared_diagonal + _EPSILON) - alpha * aspect_penalty


def convert_to_xyxy(centers: Tensor, box_wh: Tensor) -> Tensor:
    return torch.cat([centers - box_wh / 2, centers + box_wh / 2], dim=-1)


def convert_to_center_wh(boxes: Tensor) -> tuple[Tensor, Tensor]:
    top_left, bottom_right = boxes.split(2, -1)
    return (top_left + bottom_right) / 2, bottom_right - top_left


def make_cell_grid(rows: int, columns: int, device: torch.device) -> Tensor:
    """Return [rows, columns, 2]: the x and y index of each cell."""
    x = torch.arange(columns, device=device)
    y = torch.arange(rows, device=device)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)
