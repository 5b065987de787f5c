"""Second views of a scene for the consistency loss: simulated, stereo, and consecutive frames."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.data.tensor_cache import TensorCache
from surgsynth.data.transforms import images_to_tensor
from surgsynth.metrics.optical_flow import Correspondence
from surgsynth.translation.data import Domain
from surgsynth.translation.methods.residual_unet.crops import sample_window
from surgsynth.translation.sampling import sample_item
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.sequences import subsample_evenly

MAX_STEREO_PAIRS = 200
MAX_TEMPORAL_PAIRS = 64
MAX_TEMPORAL_ERROR = 5
SENSOR_NOISE_STD = 0.008
MAX_SHADOW_DEPTH = 0.6
MAX_AFFINE_JITTER = 0.03
MOTION_MARGIN = 16
"""A simulated view is this many pixels smaller than the first view, which bounds its shift."""


class SecondView(NamedTuple):
    """A second view of a batch of images.

    Attributes:
        images: [N, 3, H, W].
        grid: [N, H, W, 2], each pixel's position in the first view, for `grid_sample`.
        valid_mask: [N, H, W], 1 where `grid` is reliable and 0 elsewhere.
    """

    images: Tensor
    grid: Tensor
    valid_mask: Tensor

    def compute_warp_loss(self, first_output: Tensor, second_output: Tensor) -> Tensor:
        """Return the masked L1 distance between `second_output` and the warped `first_output`."""
        errors = (second_output - _warp_images(first_output, self.grid)).abs().mean(1)
        return (errors * self.valid_mask).sum() / self.valid_mask.sum().clamp_min(1)


def sample_shadows(images: Tensor) -> Tensor:
    """Return [N, 1, H, W]: the light, in (0, 1], that passes a soft, randomly placed band."""
    count, _, height, width = images.shape
    angle, offset, breadth, softness, depth = torch.rand(5, count, 1, 1, 1).to(images.device)
    y, x = (torch.linspace(-1, 1, length, device=images.device) for length in (height, width))
    position = x * (math.tau * angle).cos() + y[:, None] * (math.tau * angle).sin()
    distance = (position - offset).abs() - 0.6 * breadth
    return 1 - MAX_SHADOW_DEPTH * depth * torch.sigmoid(-distance / (0.02 + 0.1 * softness))


def apply_shadows(images: Tensor, light: Tensor, scattering: float) -> Tensor:
    """With `scattering` above 0, red light diffuses into the shadow, as in silicone and tissue."""
    exponents = 1 + scattering * images.new_tensor([-1, 0, 1]).view(3, 1, 1)
    return (images + 1) * light**exponents - 1


def simulate_motion(images: Tensor) -> SecondView:
    """Apply a small random affine transform and sensor noise to square images."""
    count, _, size, _ = images.shape
    inner_size = size - MOTION_MARGIN
    jitter = MAX_AFFINE_JITTER * (2 * torch.rand(count, 2, 2) - 1)
    linear = inner_size / size * (torch.eye(2) + jitter)
    shift = MOTION_MARGIN / size * (2 * torch.rand(count, 2, 1) - 1)
    with torch.autocast(images.device.type, enabled=False):
        affine_matrix = torch.cat([linear, shift], 2).to(images.device)
        grid = F.affine_grid(affine_matrix, [count, 3, inner_size, inner_size], align_corners=False)
    warped = _warp_images(images, grid)
    # The border is excluded, because the network's zero padding differs between the views there.
    valid_mask = F.pad(grid.new_ones(count, inner_size - 8, inner_size - 8), (4, 4, 4, 4))
    return SecondView(warped + SENSOR_NOISE_STD * torch.randn_like(warped), grid, valid_mask)


class PairSampler:
    """Pairs of images of one scene, with the cached optical flow from each first to its second."""

    def __init__(
        self, images: TensorCache, pairs: Sequence[Sequence[int]], max_error: float
    ) -> None:
        """A match is excluded if its colors differ by more than `max_error`, out of 255."""
        self._images = images
        self._pairs = pairs

        def match_views(views: np.ndarray) -> Correspondence:
            first, second = views
            match = Correspondence.estimate(first, second)
            errors = cv2.blur(np.abs(first - match.warp(second)).mean(2), (9, 9))
            return replace(match, valid_mask=match.valid_mask & (errors <= max_error))

        matches = map_with_prefetch(match_views, (images.get_batch(pair).numpy() for pair in pairs))
        # Each is [H, W, 3]: the flow in x and y, and the validity mask.
        flows = (torch.from_numpy(np.dstack([match.flow, match.valid_mask])) for match in matches)
        self._flows = TensorCache(flows, self._images.spill_directory)

    @classmethod
    def from_stereo_frames(cls, domain: Domain) -> Self:
        return cls(
            domain.images, subsample_evenly(domain.stereo_frames, MAX_STEREO_PAIRS), math.inf
        )

    @classmethod
    def from_consecutive_frames(cls, domain: Domain) -> Self:
        """These differ by the camera's noise. What a shadow or a tool changed is excluded."""
        pairs = [pair for clip in domain.clips for pair in pairwise(clip)] or [(0, 0)]
        return cls(domain.images, subsample_evenly(pairs, MAX_TEMPORAL_PAIRS), MAX_TEMPORAL_ERROR)

    def sample_crops(self, size: int, device: torch.device) -> tuple[Tensor, SecondView]:
        """Return a crop of a second image, [1, 3, size, size], and its match in the first."""
        index = sample_item(range(len(self._pairs)))
        left, right = self._images.get_batch(self._pairs[index]).numpy()
        window = sample_window(left, size)
        flow = window.crop_image(self._flows.get_batch([index])[0].numpy())
        right_positions = np.indices((size, size)).T + window[:2] + flow[..., :2]
        max_origin = np.array(left.shape[1::-1]) - size
        origin = (np.median(right_positions, (0, 1)) - size / 2).clip(0, max_origin).astype(int)
        grid = (right_positions - origin + 0.5) * 2 / size - 1
        valid_mask = flow[..., 2] * (np.abs(grid).max(2) < 0.95)
        crops = np.stack(
            [window._replace(x=origin[0], y=origin[1]).crop_image(right), window.crop_image(left)]
        )
        right_crop, left_crop = images_to_tensor(torch.from_numpy(crops), device).split(1)
        tensors = (torch.from_numpy(array[None]).float().to(device) for array in (grid, valid_mask))
        return right_crop, SecondView(left_crop, *tensors)


def _warp_images(images: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(images.float(), grid, "bicubic", "border", align_corners=False)
