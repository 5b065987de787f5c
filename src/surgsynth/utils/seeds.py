"""Validation and derivation of random seeds."""

import numpy as np

from surgsynth.errors import ParameterError

MAX_FRAME_COUNT = 1_000_000
"""Frame `index` of a set has the seed `seed * MAX_FRAME_COUNT + index`."""


def check_count(count: int) -> None:
    if not 1 <= count <= MAX_FRAME_COUNT:
        raise ParameterError(f"`count` must be from 1 to {MAX_FRAME_COUNT:,}, not {count}.")


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise ParameterError(f"`seed` must be between 0 and {2**32 - 1}, not {seed}.")


def mix_seeds(*seeds: int) -> int:
    """Hash several integers to one 32-bit seed, which is all that PyTorch's CPU generator reads."""
    return int(np.random.SeedSequence(seeds).generate_state(1)[0])
