"""The randomized order in which each reader sees the items."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from surgsynth.study.manifest import WARM_UP, Item

BLOCK_SIZE = 12
"""Sources are balanced in each block. Smaller blocks would let a reader predict the next source."""


def generate_order(
    items: Sequence[Item], is_paired: bool, seed: int, reader_index: int
) -> list[int]:
    """Return a permutation of the indices of `items` that starts with the warm-ups."""
    rng = np.random.default_rng([seed, reader_index])
    order = [index for index, item in enumerate(items) if item.source == WARM_UP]
    indices_by_group = defaultdict(list)
    for index, item in enumerate(items):
        if item.source != WARM_UP:
            indices_by_group[item.scene if is_paired else item.source].append(index)
    groups = list(indices_by_group.values())
    if not is_paired:
        return order + _interleave_sources(groups, rng)
    # A Latin square: every method is first equally often, for each reader and for each scene.
    shifts = np.random.default_rng(seed).permutation(len(groups)) + reader_index
    for scene_index in rng.permutation(len(groups)):
        order += np.roll(groups[scene_index], shifts[scene_index]).tolist()
    return order


def _interleave_sources(sources: list[list[int]], rng: np.random.Generator) -> list[int]:
    """Use stratified blocks, so that fatigue and dropout affect all sources equally."""
    indices = np.concatenate([rng.permutation(source) for source in sources])
    positions = [(np.arange(len(source)) + rng.random()) / len(source) for source in sources]
    block_count = max(1, len(indices) // BLOCK_SIZE)
    blocks = np.array_split(indices[np.concatenate(positions).argsort()], block_count)
    return [int(index) for block in blocks for index in rng.permutation(block)]
