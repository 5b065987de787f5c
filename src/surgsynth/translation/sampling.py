"""Sampling with PyTorch's random generator, which the training loop seeds at every step."""

from collections.abc import Sequence

import torch


def sample_item[Item](items: Sequence[Item]) -> Item:
    return items[int(torch.randint(len(items), ()))]
