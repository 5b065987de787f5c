"""Adaptive discriminator augmentation (Karras et al., 2020): blitting, geometry and color.

Each transform is one matrix per frame, which is the identity where it is not applied.
"""

import math
from functools import lru_cache, reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.methods.stylegan.config import AdaConfig
from surgsynth.synthesis.methods.stylegan.diffaugment import Augmentation
from surgsynth.synthesis.methods.stylegan.layers import disable_autocast
from surgsynth.synthesis.methods.stylegan.ops import sample_grid

Probability = Tensor | float

UPDATE_INTERVAL = 4
MAX_PROBABILITY = 0.85
"""At a higher `p`, the transforms leak into the samples."""
FILTER_RADIUS = 3
"""The low-pass filter's radius, in pixels of the input."""
_SYMLET_6 = (
    *(0.015404109327027373, 0.0034907120842174702, -0.11799011114819057, -0.048311742585633),
    *(0.4910559419267466, 0.787641141030194, 0.3379294217276218, -0.07263752278646252),
    *(-0.021060292512300564, 0.04472490177066578, 0.0017677118642428036, -0.007800708325034148),
)


class Ada(Augmentation):
    p: Tensor
    signs: Tensor
    """The sum and the count of the real logits' signs since the last update of `p`."""

    def __init__(self, config: AdaConfig, runtime: Runtime) -> None:
        super().__init__()
        self._config = config
        self._runtime = runtime
        self.register_buffer("p", torch.zeros(()))
        self.register_buffer("signs", torch.zeros(2))

    def forward(self, frames: Tensor) -> Tensor:
        count, _, height, width = frames.shape
        p = self.p if self._config.p is None else self._config.p
        with disable_autocast(frames.device), frames.device:
            frames = warp_frames(frames, _sample_affine_matrices(count, width, height, p))
            colors = _sample_color_matrices(count, p)[:, :3]
            return colors[..., 3:].baddbmm(colors[..., :3], frames.flatten(2)).view(frames.shape)

    def record_logits(self, logits: Tensor) -> None:
        self.signs += torch.stack([logits.sign().sum(), logits.new_full((), len(logits))])

    def update_probability(self, step: int) -> None:
        self._runtime.all_reduce_mean([self.signs])
        if (step + 1) % UPDATE_INTERVAL == 0:
            step_size = UPDATE_INTERVAL * self._config.batch / (1000 * self._config.adaptation_kimg)
            error = self.signs[0] / self.signs[1] - self._config.target
            self.p.add_(error.sign(), alpha=step_size).clamp_(0, MAX_PROBABILITY)
            self.signs.zero_()

    def get_metrics(self) -> dict[str, float]:
        return {"p": float(self.p) if self._config.p is None else self._config.p}


def warp_frames(frames: Tensor, matrices: Tensor) -> Tensor:
    """Warp at twice the resolution to prevent aliasing, with reflection at the edges.

    `matrices` is [n, 3, 3], from output to input pixel coordinates, relative to the frame center.
    """
    height, width = frames.shape[2:]
    up_y, down_y, y = _get_resampling_matrices(height, frames.device)
    up_x, down_x, x = _get_resampling_matrices(width, frames.device)
    x_axis, y_axis, offset = matrices[:, None, None, :2].unbind(-1)
    grid = x[:, None] * x_axis + (y[:, None, None] * y_axis + offset)
    radius = (_create_size_tensor(width, height) - 1) / 2
    reflected = ((grid - radius) % (4 * radius) - 2 * radius).abs() - radius
    padded_radius = radius + FILTER_RADIUS
    grid = grid.where(grid.abs() < padded_radius, reflected) / (padded_radius + 0.5)
    return down_y @ sample_grid(up_y @ frames @ up_x.T, grid) @ down_x.T


@lru_cache
def _get_resampling_matrices(size: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return 2x upsampling with reflection padding, 2x downsampling, and its input coordinates."""
    taps = torch.tensor([[_SYMLET_6]], device="cpu")  # a GPU convolution may use TF32
    identity = torch.eye(size, device="cpu")[:, None]
    padded = F.pad(identity, (2 * FILTER_RADIUS, 2 * FILTER_RADIUS), "reflect")
    up = F.conv_transpose1d(padded, math.sqrt(2) * taps, stride=2, padding=4 * FILTER_RADIUS - 1)
    down = F.conv_transpose1d(identity, taps / math.sqrt(2), stride=2)
    coordinates = (torch.arange(down.size(2), device=device) - (down.size(2) - 1) / 2) / 2
    return up[:, 0].T.to(device), down[:, 0].to(device), coordinates


def _sample_affine_matrices(count: int, width: int, height: int, p: Probability) -> Tensor:
    """Return [count, 3, 3]. Each transform is as likely as its inverse, so none is inverted."""
    size = _create_size_tensor(width, height)
    rotation_p = 1 - (1 - p) ** 0.5
    flip = torch.randint(2, (count,))
    scale, aspect = 2 ** (0.2 * torch.randn(2, count))
    first_angle, second_angle = math.pi * (2 * torch.rand(2, count) - 1)
    return _compose_transforms(
        (p, _build_scaling(1.0 - 2 * flip, torch.ones(count))),
        (p, _build_rotation(torch.randint(4, (count,)) * math.pi / 2)),
        (p, _build_translation(((2 * torch.rand(count, 2) - 1) * size / 8).round())),
        (p, _build_scaling(scale, scale)),
        (rotation_p, _build_rotation(first_angle)),
        (p, _build_scaling(aspect, 1 / aspect)),
        (rotation_p, _build_rotation(second_angle)),
        (p, _build_translation(torch.randn(count, 2) * size / 8)),
    )


def _sample_color_matrices(count: int, p: Probability) -> Tensor:
    """Return [count, 4, 4]: brightness, contrast, luma flip, hue and saturation, in that order."""
    luma = torch.full((3, 3), 1 / 3)
    identity = torch.eye(3)
    luma_cross = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)
    hue = math.pi * (2 * torch.rand(count, 1, 1) - 1)
    contrast = 2 ** (0.5 * torch.randn(count, 1, 1))
    saturation = 2 ** torch.randn(count, 1, 1)
    return _compose_transforms(
        (p, _to_homogeneous(luma + (identity - luma) * saturation)),
        (p, _to_homogeneous(luma + (identity - luma) * hue.cos() + luma_cross * hue.sin())),
        (p, _to_homogeneous(identity - 2 * luma * torch.randint(2, (count, 1, 1)))),
        (p, _to_homogeneous(identity * contrast)),
        (p, _build_translation(0.2 * torch.randn(count, 1).expand(-1, 3))),
    )


def _compose_transforms(*transforms: tuple[Probability, Tensor]) -> Tensor:
    applied = (
        matrices.where(torch.rand(len(matrices), 1, 1) < p, torch.eye(matrices.size(1)))
        for p, matrices in transforms
    )
    return reduce(torch.matmul, applied)


def _create_size_tensor(width: int, height: int) -> Tensor:
    """Create it on the device, since a CUDA graph cannot capture a copy from the host."""
    return torch.linspace(width, height, 2)


def _to_homogeneous(matrices: Tensor) -> Tensor:
    padded = F.pad(matrices, (0, 1, 0, 1))
    padded[:, -1, -1].fill_(1)
    return padded


def _build_translation(offsets: Tensor) -> Tensor:
    matrices = torch.eye(offsets.size(1) + 1).repeat(len(offsets), 1, 1)
    matrices[:, :-1, -1] = offsets
    return matrices


def _build_scaling(x: Tensor, y: Tensor) -> Tensor:
    return _to_homogeneous(torch.stack([x, y], 1).diag_embed())


def _build_rotation(angles: Tensor) -> Tensor:
    cos = angles.cos()
    sin = angles.sin()
    return _to_homogeneous(torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2))
