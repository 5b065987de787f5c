"""Conversion between `uint8` images and the normalized tensors that networks use."""

import torch
from torch import Tensor

from surgsynth.core.types import ImageArray


def images_to_tensor(images: Tensor, device: torch.device) -> Tensor:
    """Convert uint8 [batch, height, width, 3] to float [batch, 3, height, width] in [-1, 1].

    The result has the channels-last memory format.
    """
    return images.to(device).permute(0, 3, 1, 2).float().div_(127.5).sub_(1)


def tensor_to_images(images: Tensor) -> list[ImageArray]:
    """Invert `images_to_tensor`, with rounding and clamping."""
    intensities = images.float().mul(127.5).add_(128).clamp_(0, 255).byte()
    return list(intensities.permute(0, 2, 3, 1).contiguous().cpu().numpy())
