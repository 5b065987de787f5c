"""The state that training changes, and the checkpoint file that stores it."""

import copy
from collections import defaultdict
from itertools import chain
from pathlib import Path

import torch
from pydantic import ConfigDict, Field
from torch import Tensor, nn
from torch.optim import Optimizer

from surgsynth.errors import StoredFileError, format_items
from surgsynth.models.migrations import migrate_name
from surgsynth.models.serialization import (
    TensorFileHeader,
    describe_mismatch,
    load_safetensors,
    save_safetensors,
)
from surgsynth.training.method import Method, get_parameters


class TrainingProgress(TensorFileHeader):
    """The checkpoint header. It needs no RNG state: each step is seeded from these counters."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: str = "surgsynth-checkpoint"
    version: int = 2
    step: int = 0
    seconds: float = 0
    max_progress: float = Field(0, alias="progress")
    """The highest `Step.progress` reached, under any budget."""
    rollbacks: int = 0
    validated_step: int = Field(0, alias="reviewed_step")
    best_step: int = 0
    best_score: float | None = None
    best_metrics: dict[str, float] = Field({}, alias="best_figures")
    finished_budget: str | None = Field(None, alias="finished")
    """The budget that the run has completed, if any."""
    history: list[dict[str, float]] = []
    """The rows of `log.csv`."""

    def model_post_init(self, context: object) -> None:
        if not self.has_old_names:
            return
        self.history = [
            {migrate_name(column, " "): value for column, value in row.items()}
            for row in self.history
        ]
        if self.finished_budget:  # version 1 did not store the progress
            self.max_progress = 1


class TrainingState[Network: nn.Module]:
    def __init__(self, method: Method[Network]) -> None:
        self.method = method
        self.ema_network = copy.deepcopy(method.network).requires_grad_(False).eval()
        self.progress = TrainingProgress()
        self._modules = nn.ModuleDict(
            {
                "network": method.network,
                "ema_network": self.ema_network,
                "auxiliary_modules": method.auxiliary_modules,
            }
        )
        # A regularization phase may share a main phase's optimizer. The first phase names it.
        self._optimizer_prefixes: dict[Optimizer, str] = {}
        for phase in method.phases:
            for index, optimizer in enumerate(phase.optimizers):
                self._optimizer_prefixes.setdefault(optimizer, f"optimizers.{phase.name}.{index}.")

    @torch.no_grad()
    def update_ema(self, weight: float) -> None:
        ema_tensors = _get_float_tensors(self.ema_network)
        torch._foreach_lerp_(ema_tensors, _get_float_tensors(self.method.network), weight)

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self._collect_tensors().values())

    def save(self, path: Path) -> None:
        save_safetensors(path, self._collect_tensors(), self.progress)

    def restore(self, path: Path) -> None:
        """Load a checkpoint. Every tensor in it must belong to a module or an optimizer."""
        tensors, self.progress = load_safetensors(path, TrainingProgress)
        states = {
            prefix: _pop_optimizer_state(tensors, prefix, optimizer)
            for optimizer, prefix in self._optimizer_prefixes.items()
        }
        mismatch = describe_mismatch(tensors, self._modules.state_dict())
        empty_prefixes = [prefix for prefix, state in states.items() if not state]
        if self.progress.step and empty_prefixes and not mismatch:
            mismatch = f"missing: {format_items(f'{prefix}*' for prefix in empty_prefixes)}"
        if mismatch:
            raise build_checkpoint_error(path, mismatch)
        self._modules.load_state_dict(tensors)
        for optimizer, prefix in self._optimizer_prefixes.items():
            optimizer.load_state_dict({**optimizer.state_dict(), "state": states[prefix]})

    def _collect_tensors(self) -> dict[str, Tensor]:
        tensors = dict(self._modules.state_dict())
        for optimizer, prefix in self._optimizer_prefixes.items():
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{prefix}{index}.{name}": value for name, value in state.items()}
        return tensors


def build_checkpoint_error(path: Path, mismatch: str) -> StoredFileError:
    return StoredFileError(
        f"{path} does not match this run's networks and optimizers ({mismatch}). Use the "
        "surgsynth version that wrote it, or start a new run."
    )


def _pop_optimizer_state(
    tensors: dict[str, Tensor], prefix: str, optimizer: Optimizer
) -> dict[int, dict[str, Tensor]]:
    """Remove from `tensors` the entries that fit a parameter of `optimizer`, and return them."""
    parameters = get_parameters(optimizer)
    indices = {f"{prefix}{index}": index for index in range(len(parameters))}
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key in list(tensors):
        owner, _, name = key.rpartition(".")
        if (index := indices.get(owner)) is None:
            continue
        if tensors[key].shape == parameters[index].shape:  # fused optimizers need its strides too
            state[index][name] = torch.empty_like(parameters[index]).copy_(tensors.pop(key))
        elif tensors[key].ndim == 0:  # a step count
            state[index][name] = tensors.pop(key)
    return state


def _get_float_tensors(network: nn.Module) -> list[Tensor]:
    tensors = chain(network.parameters(), network.buffers())
    return [tensor for tensor in tensors if tensor.is_floating_point()]
