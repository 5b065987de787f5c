"""The frozen networks whose features the background detector caches and learns from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from statistics import median_low
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.core.size import Size
from surgsynth.core.types import Frame, ImageArray
from surgsynth.data.scene_variety import is_fixed_scene
from surgsynth.data.transforms import images_to_tensor
from surgsynth.detection.center_head import build_conv
from surgsynth.detection.letterbox import letterbox_image
from surgsynth.labelling.selection import Embedding
from surgsynth.nn.backbones import DINOV2, MOBILENET, Backbone, convert_linears_to_convolutions

NECK_CHANNELS = 32
MAX_UPSCALING = 2
"""In a small frame, a tip would be much smaller than a patch."""


class FeatureEncoder(ABC):
    stride: int
    """Of the neck's output, in input pixels."""
    embedding_grid_size: int
    images_per_round: int
    """The number of views, and of other frames, that take about a second each on one core."""

    def __init__(self, backbone: Backbone, size: Size, device: torch.device) -> None:
        self.size = size
        self.device = device
        self._backbone = backbone.to(device)

    @torch.no_grad()
    def encode_image(self, image: ImageArray) -> Tensor:
        """Letterbox `image`, and return its features as float16 [rows, columns, channels]."""
        canvas = torch.from_numpy(letterbox_image(image, self.size))
        inputs = self._backbone.normalization(images_to_tensor(canvas[None], self.device))
        features = self._extract_features(self._backbone.network, inputs)
        return features[0].permute(1, 2, 0).contiguous().half()

    def compute_embedding(self, features: Tensor) -> Embedding:
        """Return a unit vector, for comparing frames."""
        pooled = F.adaptive_avg_pool2d(
            features.cpu().float().permute(2, 0, 1), self.embedding_grid_size
        )
        return F.normalize(pooled.flatten(), dim=0).numpy()

    @abstractmethod
    def build_neck(self) -> nn.Module:
        """Return new layers that map the features to `NECK_CHANNELS` at `stride`."""

    @abstractmethod
    def _extract_features(self, network: Any, inputs: Tensor) -> Tensor: ...


class MobileNetEncoder(FeatureEncoder):
    """For a fixed scene, where fine detail and many augmented views locate a tip best."""

    stride = 8
    embedding_grid_size = 4
    images_per_round = 40

    def __init__(self, frame_size: Size, device: torch.device) -> None:
        super().__init__(Backbone(MOBILENET), _fit_patches(frame_size, 16, 400), device)

    def build_neck(self) -> nn.Module:
        layers = (build_conv(NECK_CHANNELS, NECK_CHANNELS, 3) for _ in range(2))
        return nn.Sequential(build_conv(4 * 16 + 24 + 48, NECK_CHANNELS, 1), *layers)

    def _extract_features(self, network: Any, inputs: Tensor) -> Tensor:
        fine, medium, coarse = network.forward_intermediates(
            inputs, indices=[1, 2, 3], stop_early=True, intermediates_only=True
        )  # at strides 4, 8 and 16
        coarse = F.interpolate(coarse, scale_factor=2, mode="bilinear")
        return torch.cat([F.pixel_unshuffle(fine, 2), medium, coarse], 1)


class DinoEncoder(FeatureEncoder):
    """For varied scenes, where a few labels must generalize to other tissue and light."""

    stride = 7
    embedding_grid_size = 1
    images_per_round = 7
    _BLOCKS = (5, 7, 8)

    def __init__(self, frame_size: Size, device: torch.device) -> None:
        size = _fit_patches(frame_size, 14, 336)
        backbone = Backbone(DINOV2, img_size=size[::-1])
        if device.type == "cpu":
            convert_linears_to_convolutions(backbone)
        super().__init__(backbone, size, device)

    def build_neck(self) -> nn.Module:
        return nn.Sequential(
            nn.Dropout2d(0.2),
            build_conv(384 * len(self._BLOCKS), 2 * NECK_CHANNELS, 1),
            build_conv(2 * NECK_CHANNELS, 4 * NECK_CHANNELS, 3),
            nn.PixelShuffle(2),
        )

    def _extract_features(self, network: Any, inputs: Tensor) -> Tensor:
        maps = network.forward_intermediates(
            inputs, indices=list(self._BLOCKS), stop_early=True, intermediates_only=True
        )
        tokens = (features.movedim(1, -1) for features in maps)
        normalized = [F.layer_norm(item, item.shape[-1:]) for item in tokens]
        return torch.cat(normalized, -1).movedim(-1, 1)


def create_encoder(frames: Sequence[Frame], device: torch.device) -> FeatureEncoder:
    encoder_class = MobileNetEncoder if is_fixed_scene(frames) else DinoEncoder
    return encoder_class(median_low(frame.size for frame in frames), device)


def _fit_patches(frame_size: Size, patch_size: int, max_count: int) -> Size:
    """Return a whole number of patches, at about the aspect ratio of `frame_size`."""
    scale = min(MAX_UPSCALING / patch_size, math.sqrt(max_count / math.prod(frame_size)))
    return Size(*(patch_size * max(2, round(scale * length)) for length in frame_size))
