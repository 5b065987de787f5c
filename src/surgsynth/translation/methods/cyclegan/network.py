"""The generator. In `cross-domain`, it is conditioned on an image of the output domain."""

import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.models.spec import ModelSpec
from surgsynth.translation.methods.cyclegan.config import CycleGanConfig
from surgsynth.translation.methods.cyclegan.modules import Generator
from surgsynth.translation.network import TranslatorNetwork

MEAN_STYLE_SIZE = 8
"""The default reference is the mean target image at this size, so that a model stores no frame."""


class CycleGanNetwork(TranslatorNetwork):
    stride = 4
    preserves_detail = False

    def __init__(self, spec: ModelSpec, config: CycleGanConfig) -> None:
        super().__init__(spec, torch.zeros(1, 3, MEAN_STYLE_SIZE, MEAN_STYLE_SIZE))
        self.accepts_reference = spec.method == "cross-domain"
        self.is_per_view = not self.accepts_reference
        self.generator = Generator(6 if self.accepts_reference else 3, config.width, config.blocks)

    def compute_style(self, images: Tensor) -> Tensor:
        return images

    def forward(self, views: Tensor, style: Tensor) -> Tensor:
        if self.is_per_view:
            return self.generator(views)
        # The left view is conditioned on the reference, and the right view on the generated left.
        conditions = [F.interpolate(style, views.shape[2:], mode="bilinear")]
        for view in views.split(1):
            conditions.append(self.generator(torch.cat([view, conditions[-1]], dim=1)))
        return torch.cat(conditions[1:])
