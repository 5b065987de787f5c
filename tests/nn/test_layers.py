import torch
from torch.nn import functional as F

from surgsynth.nn.layers import Upsample


def test_upsample_is_initialized_as_nearest_neighbor():
    output = Upsample(3, 5)(torch.randn(2, 3, 4, 6))
    assert torch.allclose(output, F.interpolate(output[..., ::2, ::2], scale_factor=2), atol=1e-6)
