"""The U-Net, conditioned on a style vector of color statistics."""

import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.core.color import FOV_THRESHOLD
from surgsynth.models.spec import ModelSpec
from surgsynth.translation.methods.residual_unet.config import ResidualUnetConfig
from surgsynth.translation.methods.residual_unet.matte import MatteNetwork
from surgsynth.translation.methods.residual_unet.unet import Unet
from surgsynth.translation.network import Edit, TranslatorNetwork

STYLE_DIM = 9
MAX_STYLE_Z_SCORE = 3
"""Styles are clamped to this many standard deviations, the range that training covers."""
MIN_HIGHLIGHT = -1
"""The highlight layer on instruments, which no detail of the image can raise above zero."""
_RGB_TO_OPPONENT = [[0.299, 0.587, 0.114], [1, -1, 0], [0.5, 0.5, -1]]


class ResidualUnetNetwork(TranslatorNetwork):
    stride = 16
    preserves_detail = True
    use_autocast = False  # with so few channels, bfloat16 is slower than float32
    style_std: Tensor

    def __init__(self, spec: ModelSpec, config: ResidualUnetConfig) -> None:
        super().__init__(spec, torch.zeros(1, STYLE_DIM))
        self.register_buffer("style_std", torch.ones(1, STYLE_DIM))
        self.network = Unet(config.width, STYLE_DIM, config.highlights)
        self.matte_network = MatteNetwork() if config.matte else None

    def compute_style(self, images: Tensor) -> Tensor:
        """Return [N, 9]: each opponent color's mean, log std and log high-pass magnitude."""
        fov_mask = images.amax(1, keepdim=True) > FOV_THRESHOLD / 127.5 - 1
        weights = fov_mask + 1e-4
        weights = weights / weights.sum((2, 3), keepdim=True)
        colors = torch.einsum("ij,njhw->nihw", images.new_tensor(_RGB_TO_OPPONENT), images)

        def compute_mean(values: Tensor) -> Tensor:
            return (values * weights).sum((2, 3), keepdim=True)

        mean = compute_mean(colors)
        std = compute_mean((colors - mean).square()).sqrt()
        high_pass = colors - F.avg_pool2d(colors, 3, 1, 1, count_include_pad=False)
        detail = compute_mean(high_pass.abs())
        return torch.cat([mean, (std + 0.01).log(), (detail + 0.002).log()], 1).flatten(1)

    def forward(self, views: Tensor, style: Tensor) -> Tensor:
        return self.predict_edit(views, style).apply(views)

    def predict_edit(self, views: Tensor, style: Tensor) -> Edit:
        residual, highlights, _ = edit = self.edit_tissue(views, style)
        if self.matte_network is None:
            return edit
        matte = self.matte_network(views)
        if highlights is not None:
            highlights = highlights + matte * (MIN_HIGHLIGHT - highlights)
        return Edit(residual * (1 - matte), highlights, matte)

    def translate_tissue(self, views: Tensor, style: Tensor) -> Tensor:
        return self.edit_tissue(views, style).apply(views)

    def edit_tissue(self, views: Tensor, style: Tensor) -> Edit:
        """Translate every pixel as tissue."""
        z_scores = (style - self.mean_style) / self.style_std
        return self.network(views, z_scores.clamp(-MAX_STYLE_Z_SCORE, MAX_STYLE_Z_SCORE))
