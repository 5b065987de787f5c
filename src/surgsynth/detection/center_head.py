"""The anchor-free output layer that `fast` and `dinov2` share."""

import math
from typing import NamedTuple

from torch import Tensor, nn

from surgsynth.detection.box_ops import convert_to_xyxy, make_cell_grid

PRIOR_PROBABILITY = 0.01


class CenterOutputs(NamedTuple):
    """One candidate for each cell of a feature map. Lengths are in input pixels."""

    boxes_xyxy: Tensor
    """[batch, cells, 4]."""
    logits: Tensor
    """[batch, cells, classes]."""
    cell_centers: Tensor
    """[cells, 2]."""
    stride: int


class CenterHead(nn.Conv2d):
    """A convolution whose output channels are a box's offset and log size, and the class logits."""

    def __init__(self, in_channels: int, class_count: int, stride: int, base_size: float) -> None:
        """A zero output decodes to a box whose width and height are `base_size` pixels."""
        super().__init__(in_channels, 4 + class_count, 3, padding=1)
        self.cell_stride = stride
        self.base_size = base_size
        assert self.bias is not None
        nn.init.normal_(self.weight, std=0.003)
        nn.init.zeros_(self.bias)
        nn.init.constant_(self.bias[4:], math.log(PRIOR_PROBABILITY / (1 - PRIOR_PROBABILITY)))

    def predict_candidates(self, features: Tensor) -> CenterOutputs:
        outputs = self(features).float().flatten(2).mT
        rows, columns = features.shape[2:]
        grid = make_cell_grid(rows, columns, features.device).flatten(0, 1)
        centers = self.cell_stride * (grid + 0.5)
        box_wh = self.base_size * outputs[..., 2:4].clamp(-5, 5).exp()
        boxes = convert_to_xyxy(centers + 0.5 * outputs[..., :2] * box_wh.detach(), box_wh)
        return CenterOutputs(boxes, outputs[..., 4:], centers, self.cell_stride)


def build_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))
