"""Augmentation that preserves the geometry of a stereo pair."""

import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.core.size import Size

CROP_MARGIN = 1.25
"""Frames are cached at this multiple of the training size, so that no crop is upsampled."""
MAX_GAIN_CHANGE = 0.1


def augment_views(views: Tensor, size: Size) -> Tensor:
    """Apply one random crop, gain and flip to [views, 3, H, W]. A flip also swaps the views."""
    scale_draw, x_draw, y_draw, gain_draw, flip_draw = torch.rand(5).tolist()
    full_size = Size(views.size(3), views.size(2))
    width, height = (round(length / (1 + scale_draw * (CROP_MARGIN - 1))) for length in full_size)
    x = round(x_draw * (full_size.width - width))
    y = round(y_draw * (full_size.height - height))
    crops = views[..., y : y + height, x : x + width]
    crops = F.interpolate(crops, size[::-1], mode="bilinear", antialias=True)
    crops = ((crops + 1) * (1 + MAX_GAIN_CHANGE * (2 * gain_draw - 1)) - 1).clamp(-1, 1)
    return crops.flip(0, 3) if flip_draw < 0.5 else crops
