"""Nearest neighbors of frames, by mean absolute difference in grayscale."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgsynth.core.types import ImageArray
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.utils.concurrency import map_with_prefetch

NEIGHBOR_COUNT = 3
BLOCKS_PER_SIDE = 24
MAX_REFERENCE_BYTES = 2**30
QUERY_BATCH_SIZE = 64


class Neighbors(NamedTuple):
    """Both arrays are [queries, `NEIGHBOR_COUNT`], nearest first. Distances are in 0-255."""

    distances: np.ndarray
    indices: np.ndarray


def compute_nearest_distances(queries: Tensor, references: Tensor, rank: int = 1) -> Tensor:
    """Return [n] distances from [n, height, width] to the rank-th nearest of [m, height, width]."""
    distances = torch.cdist(queries.flatten(1).float(), references.flatten(1).float(), p=1)
    return distances.kthvalue(rank, dim=1).values / queries[0].numel()


def compute_channel_sums(images: Iterable[ImageArray]) -> TensorCache:
    """Return R + G + B, which is three times the unweighted grayscale and exact in int16."""
    return TensorCache(
        torch.from_numpy(np.einsum("hwc->hw", image, dtype=np.int16)) for image in images
    )


def find_nearest_neighbors(queries: TensorCache, references: TensorCache) -> Neighbors:
    """Run the exact search of Torkamani-Azar et al. on the output of `compute_channel_sums`.

    If `queries is references`, a frame is not its own neighbor. The L1 distance between block sums
    is a lower bound of the full distance, which prunes most candidates.
    """
    example = references.get_batch([0])
    batch_size = max(1, MAX_REFERENCE_BYTES // example.nbytes)
    # One heap of (-distance, index) per query, whose root is the farthest neighbor so far.
    heaps = [NEIGHBOR_COUNT * [(-np.inf, -1)] for _ in range(len(queries))]
    for batch_index, batch in enumerate(references.iter_batches(batch_size)):
        _update_heaps(heaps, queries, batch, batch_index * batch_size, queries is references)
    distances, indices = np.array([sorted(heap, reverse=True) for heap in heaps]).transpose(2, 0, 1)
    return Neighbors(-distances / (3 * example.numel()), indices.astype(int))


def _update_heaps(
    heaps: list[list[tuple[float, int]]],
    queries: TensorCache,
    references: Tensor,
    index_offset: int,
    excludes_self: bool,
) -> None:
    frames = references.numpy()
    block_sums = torch.cat([_sum_blocks(chunk) for chunk in references.split(QUERY_BATCH_SIZE)])

    def iter_queries_with_bounds() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in queries.iter_batches(QUERY_BATCH_SIZE):
            lower_bounds = torch.cdist(_sum_blocks(batch), block_sums, 1)
            yield from zip(batch.numpy(), lower_bounds.numpy(), strict=True)

    def update_heap(task: tuple[int, tuple[np.ndarray, np.ndarray]]) -> None:
        query_index, (query, lower_bounds) = task
        heap = heaps[query_index]
        for index in lower_bounds.argsort().tolist():
            if lower_bounds[index] >= -heap[0][0]:
                break
            if not (excludes_self and index_offset + index == query_index):
                distance = cv2.norm(query, frames[index], cv2.NORM_L1)
                heapq.heappushpop(heap, (-distance, index_offset + index))

    list(map_with_prefetch(update_heap, enumerate(iter_queries_with_bounds())))


def _sum_blocks(frames: Tensor) -> Tensor:
    block_size = max(1, min(max(frames.shape[1:]) // BLOCKS_PER_SIDE, *frames.shape[1:]))
    return F.avg_pool2d(frames.double(), block_size, divisor_override=1).flatten(1)
