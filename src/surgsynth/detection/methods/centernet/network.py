"""The network of `fast`: a feature pyramid over three backbone stages, with one output level."""

from collections import OrderedDict
from typing import Any

import timm
from torch import Tensor, nn
from torch.nn import functional as F

from surgsynth.detection.center_head import CenterHead, CenterOutputs, build_conv
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.network import DetectorNetwork
from surgsynth.models.spec import ModelSpec
from surgsynth.nn.backbones import MOBILENET, Normalization

STAGE_CHANNELS = {4: 96, 3: 48, 1: 24}
"""By index, for the backbone's stages at strides 32, 16 and 8."""
STRIDE = 8
HEAD_CHANNELS = 48
BASE_BOX_SIZE = 24


class CenterNet(DetectorNetwork):
    use_box_voting = True
    class_parameters = ("out.weight", "out.bias")

    def __init__(self, spec: ModelSpec, config: DetectionConfig) -> None:
        super().__init__(spec)
        mobilenet: Any = timm.create_model(MOBILENET)
        self.normalization = Normalization(mobilenet)
        # These are timm's module names, so that its pretrained weights load.
        layers = OrderedDict(
            conv_stem=mobilenet.conv_stem, bn1=mobilenet.bn1, blocks=mobilenet.blocks[:-1]
        )
        self.backbone = nn.Sequential(layers)
        self.laterals = nn.ModuleList(
            build_conv(count, HEAD_CHANNELS, 1) for count in STAGE_CHANNELS.values()
        )
        self.merges = nn.ModuleList(
            build_conv(HEAD_CHANNELS, HEAD_CHANNELS, 3) for _ in STAGE_CHANNELS
        )
        self.out = CenterHead(HEAD_CHANNELS, len(self.class_names), STRIDE, BASE_BOX_SIZE)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.forward_raw(images)
        return outputs.boxes_xyxy, outputs.logits.sigmoid()

    def forward_raw(self, images: Tensor) -> CenterOutputs:
        stages = self._extract_features(images)
        merged = None
        for index, lateral, merge in zip(STAGE_CHANNELS, self.laterals, self.merges, strict=True):
            features = lateral(stages[index])
            rows, columns = features.shape[2:]
            if merged is not None:
                features = features + F.interpolate(merged, scale_factor=2)[..., :rows, :columns]
            merged = merge(features)
        assert merged is not None
        return self.out.predict_candidates(merged)

    def _extract_features(self, images: Tensor) -> list[Tensor]:
        stem, norm, blocks = self.backbone
        features = [norm(stem(self.normalization(images)))]
        for stage in blocks.children():
            features.append(stage(features[-1]))
        return features[1:]
