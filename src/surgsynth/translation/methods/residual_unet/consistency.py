"""The loss that ties texture to the surface, in both views and over time."""

from collections.abc import Callable

import torch
from torch import Tensor

from surgsynth.training.method import Step
from surgsynth.translation.data import Domain
from surgsynth.translation.methods.residual_unet.second_views import (
    PairSampler,
    apply_shadows,
    sample_shadows,
    simulate_motion,
)

STEREO_SCALE = 3
"""A small texture shift is harmless in mono, but between two views it changes perceived depth."""
TEMPORAL_SCALE = 14
MAX_SOURCE_SCATTERING = 0.8
TISSUE_SCATTERING = 0.2
SHADOW_EXPONENT = 0.6
"""Applied to the light in a simulated shadow, to give the light in its translation."""


class ConsistencyLoss:
    """Each step compares one kind of second view.

    Odd steps use a stereo pair, if the source has any. With `is_temporal`, every fourth step
    uses a simulated view with a shadow, and the rest use consecutive frames.
    """

    def __init__(
        self, source: Domain, translate: Callable[[Tensor, Tensor], Tensor], is_temporal: bool
    ) -> None:
        self._translate = translate
        self._stereo = PairSampler.from_stereo_frames(source) if source.stereo_frames else None
        self._temporal = PairSampler.from_consecutive_frames(source) if is_temporal else None

    def __call__(self, step: Step, images: Tensor, translated: Tensor, styles: Tensor) -> Tensor:
        """`translated` is the translation of the square crops `images`, in `styles`."""
        size = images.size(2)
        if self._stereo and step.index % 2:
            return STEREO_SCALE * self._compute_warp_errors(self._stereo, size, styles)[0]
        if not self._temporal:
            scale = STEREO_SCALE if self._stereo else 1
            return scale * self._compute_motion_loss(images, translated, styles)
        if step.index % 4:
            # Only flicker above the input's counts, and only once there is texture to stabilize.
            output_error, input_error = self._compute_warp_errors(self._temporal, size, styles)
            return TEMPORAL_SCALE * step.progress * (output_error - input_error).relu()
        light = sample_shadows(images)
        shaded = apply_shadows(images, light, MAX_SOURCE_SCATTERING * float(torch.rand(())))
        expected = apply_shadows(translated, light**SHADOW_EXPONENT, TISSUE_SCATTERING)
        return self._compute_motion_loss(shaded, expected, styles)

    def _compute_motion_loss(self, images: Tensor, expected: Tensor, styles: Tensor) -> Tensor:
        second = simulate_motion(images)
        return second.compute_warp_loss(expected, self._translate(second.images, styles))

    def _compute_warp_errors(
        self, sampler: PairSampler, size: int, styles: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the warp error of a random pair's translations, and that of the pair itself."""
        first, second = sampler.sample_crops(size, styles.device)
        outputs = self._translate(torch.cat([first, second.images]), styles[:1])
        output_error = second.compute_warp_loss(*outputs.split(1))
        return output_error, second.compute_warp_loss(first, second.images)
