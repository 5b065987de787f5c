"""Collective operations between the processes that torchrun starts."""

import atexit
import os
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from importlib import import_module

import torch
import torch.distributed as dist
from torch import Tensor

COLLECTIVE_TIMEOUT = timedelta(days=7)
"""One process may have hours more video than another. If one dies, torchrun stops the others."""


@dataclass(frozen=True)
class Process:
    """One process of a job. With a `world_size` of 1, no operation communicates."""

    device: torch.device
    _: KW_ONLY
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, which writes the shared files."""
        return self.rank == 0

    def barrier(self) -> None:
        if self.world_size > 1:
            dist.barrier()

    def get_shard[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """Return this rank's contiguous slice of `items`."""
        start = len(items) * self.rank // self.world_size
        stop = len(items) * (self.rank + 1) // self.world_size
        return items[start:stop]

    def all_gather[Item](self, items: list[Item]) -> list[Item]:
        """Concatenate the `items` of all ranks, in rank order."""
        if self.world_size == 1:
            return items
        shards: list[list[Item]] = [[] for _ in range(self.world_size)]
        dist.all_gather_object(shards, items)
        return [item for shard in shards for item in shard]

    def all_reduce_mean(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, in place, with its mean over the ranks."""
        if self.world_size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.world_size
        dist.all_reduce(flat)
        means = flat.split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view(tensor.shape))

    def all_reduce_max(self, *values: float) -> list[float]:
        """Return each value's maximum over the ranks, so that all take the same branch."""
        if self.world_size == 1:
            return list(values)
        maxima = torch.tensor(values, device=self.device)
        dist.all_reduce(maxima, dist.ReduceOp.MAX)
        return maxima.tolist()

    def broadcast_from_main(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.world_size > 1 else ():
            dist.broadcast(tensor, 0)


def is_distributed_launch() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def get_local_device(device: torch.device) -> torch.device:
    """Under torchrun, replace a CUDA device with the GPU of this process's local rank."""
    if device.type == "cuda" and is_distributed_launch():
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    return device


def join_process_group(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if dist.is_initialized():
        return
    # Optimizers import this module lazily. Its default arguments would then keep the process
    # group alive, and the group's threads would still be running at interpreter exit.
    import_module("torch.distributed.nn")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=COLLECTIVE_TIMEOUT)
    atexit.register(dist.destroy_process_group)
