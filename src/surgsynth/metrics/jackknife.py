"""Block-jackknife confidence intervals for metrics of two feature sets."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

BLOCK_COUNT = 10
_STUDENT_T_95 = 2.262
"""The two-sided 95% quantile for `BLOCK_COUNT - 1` degrees of freedom."""


def compute_jackknife_margins(
    compute_metrics: Callable[[Tensor, Tensor], Mapping[str, float]], first: Tensor, second: Tensor
) -> dict[str, float]:
    """Return the half-width of each metric's 95% interval. Each set needs `BLOCK_COUNT` vectors.

    Contiguous blocks are left out in turn, because adjacent video frames are correlated. A
    bootstrap would repeat frames, which inflates the Fréchet distance and collapses k-NN radii.
    """
    replicates = [
        compute_metrics(_remove_block(first, index), _remove_block(second, index))
        for index in range(BLOCK_COUNT)
    ]
    scale = _STUDENT_T_95 * (BLOCK_COUNT - 1) ** 0.5
    return {
        name: scale * float(np.std([metrics[name] for metrics in replicates]))
        for name in replicates[0]
    }


def _remove_block(features: Tensor, block_index: int) -> Tensor:
    return features[torch.arange(len(features)) * BLOCK_COUNT // len(features) != block_index]
