"""Random square crops, which make the cost of a step independent of the training size."""

from typing import NamedTuple

import torch
from torch import Tensor

from surgsynth.core.color import compute_fov_mask
from surgsynth.core.geometry import Window, get_image_size
from surgsynth.core.types import ImageArray
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.data.transforms import images_to_tensor
from surgsynth.translation.data import Domain, DomainPair
from surgsynth.translation.methods.residual_unet.network import ResidualUnetNetwork
from surgsynth.translation.methods.residual_unet.target_statistics import TargetStatistics

BORDER_ACCEPTANCE_RATE = 0.03
"""The probability of accepting a crop of the black border, which may be half of an image."""


class Crops(NamedTuple):
    images: Tensor
    """[N, 3, H, W]."""
    tissue: Tensor
    """[N, 1, H, W]: 1 on tissue or phantom, and 0 on instruments."""


class CropSampler:
    """Samples one stage's domains. For a network without a matte, every pixel counts as tissue."""

    def __init__(self, stage: DomainPair, network: ResidualUnetNetwork) -> None:
        self._stage = stage
        self._matte_network = network.matte_network
        self._device = network.mean_style.device
        self._styles = compute_styles(stage.target, network)
        self.statistics = TargetStatistics.from_domain(stage.target, self._device)

    @torch.no_grad()
    def sample_source(self, count: int, size: int) -> Crops:
        images, _ = sample_crops(self._stage.source.images, count, size, self._device)
        if self._matte_network is None:
            return Crops(images, torch.ones_like(images[:, :1]))
        return Crops(images, 1 - self._matte_network(images))

    def sample_target(self, count: int, size: int) -> tuple[Crops, Tensor]:
        """Return crops, and the styles of their frames. Crops with more tissue are preferred."""
        target = self._stage.target.images
        if self._matte_network is None:
            images, indices = sample_crops(target, count, size, self._device)
            return Crops(images, torch.ones_like(images[:, :1])), self._styles[indices]
        images, indices = sample_crops(target, 2 * count, size, self._device)
        tissue = self.statistics.find_tissue(images)
        selected = torch.multinomial(tissue.mean((1, 2, 3)).cpu() ** 2 + 1e-4, count)
        return Crops(images[selected], tissue[selected]), self._styles[indices[selected]]


def compute_styles(domain: Domain, network: ResidualUnetNetwork) -> Tensor:
    """Return [images, STYLE_DIM]."""
    batches = domain.iter_batches(network.mean_style.device)
    return torch.cat([network.compute_style(batch) for batch in batches])


def sample_crops(
    images: TensorCache, count: int, size: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return randomly flipped crops, [count, 3, size, size], and the indices of their images."""
    indices = torch.randint(len(images), (count,))
    batch = images.get_batch(indices).numpy()
    crops = [torch.from_numpy(sample_window(image, size).crop_image(image)) for image in batch]
    crops = [crop.flip(1) if torch.rand(()) < 0.5 else crop for crop in crops]
    return images_to_tensor(torch.stack(crops), device), indices


def sample_window(image: ImageArray, size: int) -> Window:
    """Sample a square by rejection, favoring the inside of the field of view."""
    width, height = get_image_size(image)
    while True:
        x_draw, y_draw, acceptance_draw = torch.rand(3).tolist()
        x = int(x_draw * (width - size + 1))
        y = int(y_draw * (height - size + 1))
        window = Window(x, y, size, size)
        fov_fraction = compute_fov_mask(window.crop_image(image)[::8, ::8]).mean()
        if acceptance_draw < fov_fraction**2 + BORDER_ACCEPTANCE_RATE:
            return window
