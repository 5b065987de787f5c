import tracemalloc

import numpy as np
import torch

from surgsynth.data import tensor_cache
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.data.transforms import images_to_tensor, tensor_to_images


def test_cache_spills_to_an_unlinked_file_beyond_the_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_cache, "MAX_MEMORY_BYTES", 2**20)
    tracemalloc.start()
    cache = TensorCache(
        (torch.full((256, 256, 3), index, dtype=torch.uint8) for index in range(200)), tmp_path
    )
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 4 * 2**20  # of 39 MB
    assert cache.get_batch([199, 0, 57])[:, -1, -1, -1].tolist() == [199, 0, 57]
    assert not list(tmp_path.iterdir())


def test_iter_batches_subsamples_evenly():
    cache = TensorCache(torch.arange(10).view(10, 1))
    assert torch.cat(list(cache.iter_batches(3))).flatten().tolist() == list(range(10))
    assert torch.cat(list(cache.iter_batches(3, max_count=5))).flatten().tolist() == [0, 2, 4, 6, 8]


def test_tensor_conversion_round_trips_every_intensity():
    images = torch.arange(256, dtype=torch.uint8).view(1, 16, 16, 1).repeat(1, 1, 1, 3)
    assert np.array_equal(tensor_to_images(images_to_tensor(images, torch.device("cpu"))), images)
