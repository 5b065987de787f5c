"""The network of `dinov2`. Its model file omits the frozen blocks, whose weights are pinned."""

import math
from functools import lru_cache
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.detection.center_head import CenterHead, CenterOutputs, build_conv
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.network import DetectorNetwork
from surgsynth.models.spec import ModelSpec
from surgsynth.nn.backbones import DINOV2, Backbone, convert_linears_to_convolutions

PATCH_SIZE = 14
TOKEN_CHANNELS = 384
ATTENTION_HEADS = 6
FROZEN_BLOCKS = 8
TRAINED_BLOCKS = 2
"""They follow the frozen ones. The last two of the twelve are omitted, which measures better."""
NECK_CHANNELS = 128
DROPOUT = 0.2


class DinoNetwork(DetectorNetwork):
    use_box_voting = True
    class_parameters = ("out.weight", "out.bias")

    def __init__(self, spec: ModelSpec, config: DetectionConfig) -> None:
        super().__init__(spec)
        columns, rows = (math.ceil(length / PATCH_SIZE) for length in spec.size)
        self.grid_shape = rows, columns
        _load_frozen_encoder(self.grid_shape, torch.device("cpu"))  # fails early without weights
        blocks = (
            Block(TOKEN_CHANNELS, ATTENTION_HEADS, qkv_bias=True, init_values=1.0)
            for _ in range(TRAINED_BLOCKS)
        )
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(TOKEN_CHANNELS, eps=1e-6))
        self.neck = nn.Sequential(
            nn.Dropout(DROPOUT),
            build_conv(TOKEN_CHANNELS, NECK_CHANNELS, 1),
            build_conv(NECK_CHANNELS, 2 * NECK_CHANNELS, 3),
            nn.PixelShuffle(2),
        )
        self.out = CenterHead(
            NECK_CHANNELS // 2, len(self.class_names), PATCH_SIZE // 2, max(spec.size) / 8
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.forward_tokens(self.extract_tokens(images))
        return outputs.boxes_xyxy, outputs.logits.sigmoid()

    def extract_tokens(self, images: Tensor) -> Tensor:
        """Run the frozen blocks. Return [batch, 1 + patches, channels], class token first."""
        rows, columns = self.grid_shape
        padding = 0, PATCH_SIZE * columns - images.shape[3], 0, PATCH_SIZE * rows - images.shape[2]
        return _load_frozen_encoder(self.grid_shape, images.device)(F.pad(images, padding))

    def forward_tokens(self, tokens: Tensor) -> CenterOutputs:
        features = self.blocks(tokens)[:, 1:].unflatten(1, self.grid_shape).permute(0, 3, 1, 2)
        return self.out.predict_candidates(self.neck(features))


@lru_cache(maxsize=4)
def _load_frozen_encoder(grid_shape: tuple[int, int], device: torch.device) -> nn.Module:
    """All networks of one size share it, and it stays out of their state dicts and their EMA."""
    with torch.random.fork_rng([]), torch.inference_mode(False):
        image_shape = [PATCH_SIZE * length for length in grid_shape]
        encoder = Backbone(DINOV2, img_size=image_shape, global_pool="")
        vit: Any = encoder.network
        vit.blocks = vit.blocks[:FROZEN_BLOCKS]
        vit.norm = nn.Identity()
        if device.type == "cpu":
            convert_linears_to_convolutions(encoder)
        return encoder.to(device)
