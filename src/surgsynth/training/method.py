"""The interface between a method and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn
from torch.optim import Optimizer

from surgsynth.core.types import ImageArray
from surgsynth.models.spec import ModelSpec

Losses = Mapping[str, Tensor]
"""Weighted scalar loss terms by name. The loop minimizes their sum, and logs each."""


@dataclass(frozen=True)
class Step:
    """The position of a step within its run.

    Attributes:
        index: The number of completed steps.
        budget_fraction: The fraction of the current budget that is spent. It drops when a run is
            extended, so only learning rates should follow it.
        min_progress: The highest `progress` that the run has reached.
    """

    index: int
    budget_fraction: float
    min_progress: float = 0

    @property
    def progress(self) -> float:
        """A fraction in [0, 1] that never decreases, for stages and curricula."""
        return max(self.budget_fraction, self.min_progress)


@dataclass(frozen=True)
class Phase:
    """One optimizer update within a step. Only its optimizers' parameters receive gradients.

    Attributes:
        name: The prefix of its log columns, and of its optimizer state in checkpoints.
        optimizers: Each must be used in step 0: a later checkpoint without its state is refused.
        compute_losses: Samples a batch with PyTorch's random functions, which the loop seeds.
        interval: The phase runs on every `interval`-th step.
        lr_schedule: Returns the learning rate multiplier. Zero skips the phase.
        accumulation_steps: The number of `compute_losses` calls whose gradients are averaged.
        load_static_inputs: Copies a batch into preallocated tensors. If set, the phase is captured
            as a CUDA graph, so `compute_losses` must launch the same kernels at every step.
    """

    name: str
    optimizers: Sequence[Optimizer]
    compute_losses: Callable[[Step], Losses]
    interval: int = 1
    lr_schedule: Callable[[Step], float] = lambda step: 1.0
    accumulation_steps: int = 1
    load_static_inputs: Callable[[], None] | None = None

    def parameters(self) -> list[nn.Parameter]:
        """Return the parameters that the phase updates."""
        return [
            parameter for optimizer in self.optimizers for parameter in get_parameters(optimizer)
        ]


@dataclass(frozen=True)
class ValidationResult:
    """The result of validating the EMA network.

    Attributes:
        preview: An RGB `uint8` image to save in the run.
        score: Lower is better. None makes the latest model the best.
        metrics: Values to log.
    """

    preview: ImageArray
    score: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)


class Method[Network: nn.Module](ABC):
    """Networks and ordered phases. The loop calls a subclass as `cls(spec, config, data, runtime)`.

    All state that must survive a resume belongs in `network`, `auxiliary_modules` or an optimizer.

    Attributes:
        network: The network whose EMA weights are saved as the model.
        auxiliary_modules: Modules that only training uses, such as discriminators.
        phases: The updates of one step, in order.
        optional_parameter_prefixes: Name prefixes of parameters that pretrained weights may lack.
    """

    network: Network
    auxiliary_modules: nn.Module
    phases: Sequence[Phase]
    optional_parameter_prefixes: tuple[str, ...] = ()

    def adapt_pretrained(self, weights: dict[str, Tensor], source: ModelSpec) -> dict[str, Tensor]:
        """Convert the weights of the model that is being fine-tuned, before they are loaded."""
        return weights

    def initialize_from_data(self) -> None:
        """Fit data-dependent initial state. Called once, before a run's first checkpoint."""

    def build_caches(self) -> None:
        """Compute what is not checkpointed. Called after the restore, whenever training starts."""

    def on_step_end(self, step: Step) -> None:
        """Update state that depends on all phases of a step."""

    def get_ema_weight(self, step: Step) -> float:
        """Return the current weights' fraction in the EMA. By default it spans 5% of steps."""
        return min(1.0, 20 / (step.index + 1))

    @abstractmethod
    def validate(self, ema_network: Network) -> ValidationResult:
        """Evaluate `ema_network`. Called without gradients, on the main process only."""


def get_parameters(optimizer: Optimizer) -> list[nn.Parameter]:
    """Return an optimizer's parameters, in the order of its state dict."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def compute_warmup_stable_decay(
    step: Step, warmup_steps: int = 20, decay_fraction: float = 0.6
) -> float:
    """Return a multiplier that rises linearly, holds at 1, and decays linearly to 0.02."""
    decay = min(1, (1 - step.budget_fraction) / decay_fraction + 0.02)
    return min(1, (step.index + 1) / warmup_steps) * decay
