"""The YOLOv5n network: a CSP backbone, a path aggregation neck, and anchors at three strides."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.detection.box_ops import convert_to_xyxy, make_cell_grid
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.network import DetectorNetwork
from surgsynth.models.spec import ModelSpec

STRIDES = (8, 16, 32)
ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)


class YoloNetwork(DetectorNetwork):
    nms_iou_threshold = 0.6
    class_parameters = tuple(
        f"heads.{level}.{name}" for level in range(3) for name in ("weight", "bias")
    )
    anchor_count = 3
    anchors: Tensor
    """[levels, 3, 2]: width and height in pixels."""

    def __init__(self, spec: ModelSpec, config: DetectionConfig) -> None:
        super().__init__(spec)
        self.register_buffer("anchors", torch.tensor(ANCHORS, dtype=torch.float32))
        self.to_8 = nn.Sequential(
            _build_conv(3, 16, 6, 2),
            _build_conv(16, 32, 3, 2),
            _C3(32, 32),
            _build_conv(32, 64, 3, 2),
            _C3(64, 64, 2),
        )
        self.to_16 = nn.Sequential(_build_conv(64, 128, 3, 2), _C3(128, 128, 3))
        self.to_32 = nn.Sequential(
            _build_conv(128, 256, 3, 2), _C3(256, 256), _PyramidPooling(256), _build_conv(256, 128)
        )
        self.up_to_16 = nn.Sequential(_C3(256, 128, is_residual=False), _build_conv(128, 64))
        self.up_to_8 = _C3(128, 64, is_residual=False)
        self.downsample_8 = _build_conv(64, 64, 3, 2)
        self.down_to_16 = _C3(128, 128, is_residual=False)
        self.downsample_16 = _build_conv(128, 128, 3, 2)
        self.down_to_32 = _C3(256, 256, is_residual=False)
        self.heads = nn.ModuleList(_build_head(stride, len(self.class_names)) for stride in STRIDES)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        levels = self.forward_raw(images)
        boxes = torch.cat([level_boxes.flatten(1, 3) for level_boxes, _ in levels], 1)
        probabilities = torch.cat([logits.flatten(1, 3) for _, logits in levels], 1).sigmoid()
        objectness = probabilities[..., :1]
        # A single class has no class loss, so its score is the objectness alone.
        return boxes, objectness * (probabilities[..., 1:] if len(self.class_names) > 1 else 1)

    def forward_raw(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return each level's boxes and logits, as [batch, rows, columns, anchors, ...].

        The logits are the objectness, followed by one for each class.
        """
        height, width = images.shape[2:]
        p3 = self.to_8(F.pad(images / 2 + 0.5, (0, -width % 32, 0, -height % 32), value=0.447))
        p4 = self.to_16(p3)
        p5 = self.to_32(p4)
        p4 = self.up_to_16(torch.cat([F.interpolate(p5, scale_factor=2), p4], 1))
        p3 = self.up_to_8(torch.cat([F.interpolate(p4, scale_factor=2), p3], 1))
        p4 = self.down_to_16(torch.cat([self.downsample_8(p3), p4], 1))
        p5 = self.down_to_32(torch.cat([self.downsample_16(p4), p5], 1))
        return [
            _decode_level(self.heads[level](features), STRIDES[level], self.anchors[level])
            for level, features in enumerate((p3, p4, p5))
        ]


def _decode_level(outputs: Tensor, stride: int, anchors: Tensor) -> tuple[Tensor, Tensor]:
    cells = outputs.float().movedim(1, -1).unflatten(-1, (len(anchors), -1))
    offsets, scales = (2 * cells[..., :4].sigmoid()).split(2, -1)
    grid = make_cell_grid(outputs.shape[2], outputs.shape[3], outputs.device)[:, :, None]
    boxes = convert_to_xyxy((offsets - 0.5 + grid) * stride, scales.square() * anchors)
    return boxes, cells[..., 4:]


def _build_conv(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1
) -> nn.Module:
    padding = (kernel_size - 1) // 2
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(out_channels, eps=0.001, momentum=0.03),
        nn.SiLU(inplace=True),
    )


def _build_head(stride: int, class_count: int) -> nn.Module:
    """Initialize the biases to a prior of eight objects in a 640 px image."""
    head = nn.Conv2d(8 * stride, 3 * (5 + class_count), 1)
    assert head.bias is not None
    biases = head.bias.data.view(3, -1)
    biases[:, 4] += math.log(8 / (640 / stride) ** 2)
    biases[:, 5:] += math.log(0.6 / (class_count - 0.99))
    return head


class _C3(nn.Module):
    """A cross-stage partial block: half of the channels bypass its bottlenecks."""

    def __init__(
        self, in_channels: int, out_channels: int, depth: int = 1, is_residual: bool = True
    ) -> None:
        super().__init__()
        channels = out_channels // 2
        self.is_residual = is_residual
        self.main_branch = _build_conv(in_channels, channels)
        self.shortcut_branch = _build_conv(in_channels, channels)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(_build_conv(channels, channels), _build_conv(channels, channels, 3))
            for _ in range(depth)
        )
        self.merge = _build_conv(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.main_branch(x)
        for bottleneck in self.bottlenecks:
            hidden = hidden + bottleneck(hidden) if self.is_residual else bottleneck(hidden)
        return self.merge(torch.cat([hidden, self.shortcut_branch(x)], 1))


class _PyramidPooling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = _build_conv(channels, channels // 2)
        self.merge = _build_conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.reduce(x)]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        return self.merge(torch.cat(pooled, 1))
