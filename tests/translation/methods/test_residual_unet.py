import numpy as np
import pytest
import torch
from torch.nn import functional as F

from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import Scene
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.data.transforms import images_to_tensor
from surgsynth.translation.data import Domain
from surgsynth.translation.methods.residual_unet.crops import Crops
from surgsynth.translation.methods.residual_unet.second_views import (
    PairSampler,
    simulate_motion,
)
from surgsynth.translation.methods.residual_unet.sliced_wasserstein import SlicedWassersteinLoss
from surgsynth.translation.methods.residual_unet.unet import upsample_bilinear

CPU = torch.device("cpu")
FRAME = Scene(3, Size(160, 96)).render_frame(2)


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("factor", [2, 4])
def test_upsample_bilinear_equals_interpolate_including_borders(factor):
    x = torch.randn(2, 4, 5, 7)
    expected = F.interpolate(x, scale_factor=factor, mode="bilinear")
    assert torch.allclose(upsample_bilinear(x, factor), expected, atol=1e-5)


def create_motion_views():
    first = images_to_tensor(torch.from_numpy(FRAME.left[None, :64, :64]), CPU)
    return first, simulate_motion(first)


def create_stereo_views():
    images = TensorCache(map(torch.from_numpy, [FRAME.left, np.roll(FRAME.right, -20, 1)]))
    return PairSampler.from_stereo_frames(Domain(images, [(0, 1)])).sample_crops(64, CPU)


@pytest.mark.parametrize("create_views", [create_motion_views, create_stereo_views])
def test_warp_loss_penalizes_only_screen_space_noise(create_views):
    first, second = create_views()
    assert second.valid_mask.mean() > 0.4
    assert second.compute_warp_loss(first, second.images) < 0.02
    noise = 0.2 * torch.randn(64, 64)
    size = second.images.size(2)
    assert second.compute_warp_loss(first + noise, second.images + noise[:size, :size]) > 0.1


def test_wasserstein_loss_is_near_zero_for_an_outlier_of_a_matched_distribution():
    population = torch.linspace(-1, 1, 32).view(-1, 1, 1, 1) + 0.1 * torch.randn(32, 3, 32, 32)
    population, brighter, darkest = (
        Crops(images, torch.ones_like(images[:, :1]))
        for images in (population, population + 1, population[:1])
    )
    assert SlicedWassersteinLoss()(darkest, 0, lambda: [population, population]) < 0.03
    assert SlicedWassersteinLoss()(darkest, 0, lambda: [population, brighter]) > 0.2


def test_wasserstein_loss_ignores_instruments():
    images = 0.1 * torch.randn(16, 3, 32, 32)
    tissue = torch.ones(16, 1, 32, 32)
    tissue[..., :12] = 0
    fake = Crops(images, tissue)
    real = Crops(images + 1 - tissue, tissue)
    assert SlicedWassersteinLoss()(fake, 0, lambda: [fake, real]) < 0.03
