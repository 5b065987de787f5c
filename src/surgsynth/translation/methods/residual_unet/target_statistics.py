"""Where the target frames show tissue, and how bright its specular highlights are."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.metrics.structure import apply_gaussian_blur
from surgsynth.translation.data import Domain

SAMPLE_COUNT = 32
MIN_RELATIVE_REDNESS = 0.45
"""Of the median. Instruments are less red than this, and so are blue or violet sutures."""
MAX_BORDER_INTENSITY = -0.75
HIGHLIGHT_FRACTION = 0.01
"""The fraction of tissue pixels, by highest contrast, that the highlight layer imitates."""
HIGHLIGHT_RADIUS = 4
BORDER_WIDTH = 12


class TargetStatistics(NamedTuple):
    min_redness: float
    highlight_contrasts: Tensor
    """In descending order."""

    @classmethod
    def from_domain(cls, domain: Domain, device: torch.device) -> Self:
        batches = list(domain.iter_batches(device, SAMPLE_COUNT))
        redness = torch.cat([_compute_redness(batch)[~_is_dark(batch)] for batch in batches])
        min_redness = MIN_RELATIVE_REDNESS * float(redness.median().nan_to_num())
        contrasts = []
        for batch in batches:
            whiteness = batch.amin(1, keepdim=True)
            contrast = whiteness - apply_gaussian_blur(whiteness, HIGHLIGHT_RADIUS)
            contrasts.append((contrast * _find_tissue(batch, min_redness)).flatten())
        return cls(min_redness, _select_brightest(torch.cat(contrasts)))

    def find_tissue(self, images: Tensor) -> Tensor:
        """Return [N, 1, H, W]: 0 on and near instruments, and otherwise 1."""
        return _find_tissue(images, self.min_redness)

    def compute_highlight_loss(self, highlights: Tensor) -> Tensor:
        """Match the upper tail of `highlights`. Losses on means would leave it dull."""
        # Zero padding marks the border, where no other loss would object to a bright line.
        contrasts = highlights - apply_gaussian_blur(highlights.relu(), HIGHLIGHT_RADIUS)
        interior = contrasts[..., BORDER_WIDTH:-BORDER_WIDTH, BORDER_WIDTH:-BORDER_WIDTH]
        brightest = _select_brightest(interior.float().flatten())
        targets = F.interpolate(self.highlight_contrasts[None, None], len(brightest))[0, 0]
        return F.l1_loss(brightest, targets)


def _find_tissue(images: Tensor, min_redness: float) -> Tensor:
    if min_redness <= 0:  # the target is not red, so redness says nothing
        return torch.ones_like(images[:, :1])
    is_instrument = (_compute_redness(images) < min_redness) & ~_is_dark(images)
    # Blurring removes highlights, and the low threshold adds a margin around what remains.
    is_large = apply_gaussian_blur(is_instrument.float(), 2) > 0.6
    return (apply_gaussian_blur(is_large.float(), 3) < 0.03).float()


def _compute_redness(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, 1)
    return (red - (green + blue) / 2) / (red + 1.2)


def _is_dark(images: Tensor) -> Tensor:
    return images.amax(1, keepdim=True) < MAX_BORDER_INTENSITY


def _select_brightest(values: Tensor) -> Tensor:
    return values.topk(max(1, round(HIGHLIGHT_FRACTION * len(values)))).values
