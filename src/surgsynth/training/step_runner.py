"""One training step: the phases that are due, then the EMA update."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from surgsynth.runtime.device import Runtime
from surgsynth.training.checkpoint import TrainingState
from surgsynth.training.cuda_graphs import CudaGraphCache
from surgsynth.training.method import Phase, Step

_BackwardResult = tuple[list[str], Tensor, list[Tensor | None]]
"""The names of the loss terms, their values, and the gradient of each parameter."""


class StepRunner:
    """Create it before restoring a checkpoint, since it records the base learning rates."""

    def __init__(self, state: TrainingState[Any], runtime: Runtime, use_cuda_graphs: bool) -> None:
        self._state = state
        self._runtime = runtime
        self._base_lrs = {
            optimizer: [group["lr"] for group in optimizer.param_groups]
            for phase in state.method.phases
            for optimizer in phase.optimizers
        }
        self._graphs: CudaGraphCache[_BackwardResult] | None = None
        if use_cuda_graphs and runtime.device.type == "cuda":
            self._graphs = CudaGraphCache(runtime.device)
        self.request_gradient_norms()

    def request_gradient_norms(self) -> None:
        """Measure each phase's gradient norm on its next update. It is too slow for every step."""
        self._pending_norms = {phase.name for phase in self._state.method.phases}

    def __call__(self, step: Step, lr_scale: float = 1) -> dict[str, float]:
        """Run `step` with learning rates multiplied by `lr_scale`. Return its log values."""
        method = self._state.method
        values: dict[str, Tensor] = {}
        learning_rates = {}
        for phase in method.phases:
            if step.index % phase.interval == 0 and (multiplier := phase.lr_schedule(step)) > 0:
                values |= self._compute_gradients(phase, step)
                self._step_optimizers(phase, multiplier * lr_scale)
                first_group = phase.optimizers[0].param_groups[0]
                learning_rates[f"{phase.name} learning rate"] = first_group["lr"]
        method.on_step_end(step)
        self._state.update_ema(method.get_ema_weight(step))
        scalars = torch.stack(list(values.values())).tolist() if values else []  # one GPU sync
        return dict(zip(values, scalars, strict=True)) | learning_rates

    def _compute_gradients(self, phase: Phase, step: Step) -> dict[str, Tensor]:
        parameters = phase.parameters()

        def run_backward() -> _BackwardResult:
            with self._runtime.autocast():
                losses = phase.compute_losses(step)
            terms = torch.stack([loss.float() for loss in losses.values()])
            terms = terms / phase.accumulation_steps
            terms.sum().backward(inputs=parameters)
            return list(losses), terms.detach(), [parameter.grad for parameter in parameters]

        micro_batch_terms = []
        for _ in range(phase.accumulation_steps):
            if phase.load_static_inputs:
                phase.load_static_inputs()
            if self._graphs and phase.load_static_inputs and phase.accumulation_steps == 1:
                names, terms, graph_gradients = self._graphs(phase.name, run_backward)
                for parameter, gradient in zip(parameters, graph_gradients, strict=True):
                    parameter.grad = gradient
            else:
                names, terms, _ = run_backward()
            micro_batch_terms.append(terms)
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        self._runtime.all_reduce_mean(gradients)

        terms = torch.stack(micro_batch_terms).sum(0)  # also copies them out of the graphs' pool
        values = {f"{phase.name} loss": terms.sum()}
        if len(names) > 1:
            values |= {
                f"{phase.name} loss/{name}": term for name, term in zip(names, terms, strict=True)
            }
        if phase.name in self._pending_norms:
            self._pending_norms.remove(phase.name)
            values[f"{phase.name} gradient norm"] = get_total_norm(gradients)
        return values

    def _step_optimizers(self, phase: Phase, lr_multiplier: float) -> None:
        for optimizer in phase.optimizers:
            for group, base_lr in zip(
                optimizer.param_groups, self._base_lrs[optimizer], strict=True
            ):
                group["lr"] = base_lr * lr_multiplier
            optimizer.step()
            optimizer.zero_grad()
