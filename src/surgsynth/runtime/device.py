"""Selection of the device and precision that networks run with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, Self, get_args

import torch
import torch.distributed as dist
from torch import nn

from surgsynth.errors import ParameterError, ResourceError, format_error, format_items
from surgsynth.runtime.distributed import (
    Process,
    get_local_device,
    is_distributed_launch,
    join_process_group,
)
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

Precision = Literal["auto", "float32", "bfloat16"]


@dataclass(frozen=True)
class Runtime(Process):
    """A process with its device, and the `dtype` of its autocast regions."""

    dtype: torch.dtype

    @classmethod
    def create(cls, device: str = "auto", precision: Precision = "auto") -> Self:
        """Create a runtime that works alone, even under torchrun."""
        if precision not in get_args(Precision):
            choices = format_items(get_args(Precision))
            raise ParameterError(f"`precision` must be one of {choices}, not {precision!r}.")
        resolved = _resolve_device(str(device))
        if precision == "auto":
            precision = "bfloat16" if _has_fast_bfloat16(resolved) else "float32"
        return cls(device=resolved, dtype=getattr(torch, precision))

    @classmethod
    def create_distributed(cls, device: str = "auto", precision: Precision = "auto") -> Self:
        """Create a runtime that joins the other processes, if torchrun started any."""
        runtime = cls.create(device, precision)
        if not is_distributed_launch():
            return runtime
        local_device = get_local_device(runtime.device)
        join_process_group(local_device)
        return replace(
            runtime, device=local_device, rank=dist.get_rank(), world_size=dist.get_world_size()
        )

    def __str__(self) -> str:
        processes = f", {self.world_size} processes" if self.world_size > 1 else ""
        return f"{self.device.type} in {str(self.dtype).removeprefix('torch.')}{processes}"

    def move_to_device[Network: nn.Module](self, network: Network) -> Network:
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    @contextmanager
    def fork_rng(self) -> Iterator[None]:
        """Restore the caller's RNG state on exit."""
        devices = [] if self.device.type == "cpu" else [self.device.index or 0]
        with torch.random.fork_rng(devices, device_type=self.device.type):
            yield


@contextmanager
def divide_threads(worker_count: int) -> Iterator[None]:
    """Divide PyTorch's intra-op threads among Python threads, to avoid oversubscription."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(max(1, thread_count // worker_count))
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@cache
def can_compile(device: torch.device) -> bool:
    """Whether `device` is CUDA, and Triton, a C compiler and Python's headers are installed."""
    if device.type != "cuda":
        return False
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(2, device=device))
    except RuntimeError as error:
        logger.warning(f"torch.compile failed, so training is slower: {format_error(error)}")
        return False
    return True


def _resolve_device(name: str) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return _select_default_device(accelerator)
    available = ["cpu"]
    if accelerator:
        indices = range(torch.accelerator.device_count())
        available += [accelerator.type, *(f"{accelerator.type}:{index}" for index in indices)]
    if name.lower() not in available:
        raise ResourceError(
            f"`device={name!r}` is not available. This machine has: {', '.join(available)}."
        )
    device = torch.device(name.lower())
    if failure := _probe_device(device):
        raise ResourceError(f"{failure} Install a PyTorch build for it, or give `device='cpu'`.")
    return device


@cache
def _select_default_device(accelerator: torch.device | None) -> torch.device:
    if accelerator is None:
        return torch.device("cpu")
    if is_distributed_launch():  # no fallback, since all processes must use one device type
        return _resolve_device(accelerator.type)
    if failure := _probe_device(accelerator):
        logger.warning(f"{failure} Using the CPU. For the GPU, install a PyTorch build for it.")
        return torch.device("cpu")
    return accelerator


def _probe_device(device: torch.device) -> str | None:
    """Run one kernel, and describe any failure.

    PyTorch reports a GPU as available even if its wheel has no kernels for that architecture.
    """
    device = get_local_device(device)
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return f"PyTorch {torch.__version__} cannot run on the device {device} ({cause})."
    return None


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Require hardware support, since emulated bfloat16 is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    uses_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # obeys ATEN_CPU_CAPABILITY
    return device.type == "cpu" and uses_avx512 and torch.cpu._is_avx512_bf16_supported()
