"""Box conditioning: a learned feature map for each class, resampled around each of its boxes.

Its coordinates are relative to the box, so a tip has the same position on it in every frame. Its
border stretches over the whole frame, so it can also represent the shaft.
"""

import torch
from torch import Tensor, nn

from surgsynth.synthesis.box_layouts import PADDING_CLASS

KNOT_COUNT = 17
"""Interpolation knots per axis. Half of them are within one box length of the box center."""
GAIN = 20
"""Scales Adam's updates to the embedding to match Muon's updates to the adjacent layers."""


class BoxEmbedding(nn.Module):
    def __init__(self, class_count: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(class_count, KNOT_COUNT, KNOT_COUNT, width))

    def forward(self, features: Tensor, boxes: Tensor) -> Tensor:
        """Add the embeddings of [n, boxes, 5] normalized `boxes` to [n, width, rows, columns]."""
        rows, columns = features.shape[2:]
        cells = features.movedim(1, -1)
        # One box at a time, so that a frame's rounding does not depend on the rest of its batch.
        for class_ids, x1, y1, x2, y2 in boxes.permute(1, 2, 0):
            gains = GAIN * (class_ids != PADDING_CLASS)
            maps = self.weight[class_ids.long()] * gains.view(-1, 1, 1, 1)
            maps = _compute_knot_weights(x1, x2, columns)[:, None] @ maps
            maps = _compute_knot_weights(y1, y2, rows) @ maps.flatten(2)
            cells = cells + maps.view(cells.shape)
        return cells.movedim(-1, 1)


def compute_box_weights(boxes: Tensor, target: Tensor, weight: float) -> Tensor:
    """Return [n, 1, rows, columns] loss weights for `target`: one, plus a Gaussian on each box.

    Each Gaussian has a mean of `weight` over the frame, at any box size.
    """
    class_ids, x1, y1, x2, y2 = boxes.unbind(-1)
    rows, columns = target.shape[2:]
    gaussian_y = torch.exp(-2 * _compute_offsets(y1, y2, rows).square())
    gaussian_x = torch.exp(-2 * _compute_offsets(x1, x2, columns).square())
    area = (torch.pi / 2 * (y2 - y1) * (x2 - x1)).clamp_min(1 / (rows * columns))
    amplitudes = weight * (class_ids != PADDING_CLASS) / area
    return 1 + ((gaussian_y * amplitudes[..., None]).mT @ gaussian_x)[:, None]


def _compute_offsets(start: Tensor, end: Tensor, cell_count: int) -> Tensor:
    """Return each cell's offset from each box center along one axis, in box lengths."""
    centers = (torch.arange(cell_count, device=start.device) + 0.5) / cell_count
    return (centers - (start + end)[..., None] / 2) / (end - start)[..., None]


def _compute_knot_weights(start: Tensor, end: Tensor, cell_count: int) -> Tensor:
    """Return [n, cell_count, KNOT_COUNT] linear interpolation weights."""
    offsets = _compute_offsets(start, end, cell_count)
    positions = (KNOT_COUNT - 1) / 2 * (1 + offsets / (1 + offsets.abs()))
    knots = torch.arange(KNOT_COUNT, device=start.device)
    return (1 - (positions[..., None] - knots).abs()).clamp_min(0)
