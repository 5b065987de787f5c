"""Nesterov SGD with gradient accumulation, and a warmup of momentum and the bias learning rate."""

from typing import Any

import torch
from torch import Tensor, nn

from surgsynth.detection.methods.yolov5n.config import YoloConfig

IMAGES_PER_UPDATE = 64
WARMUP_MOMENTUM = 0.8
WARMUP_BIAS_LR = 0.1


class AccumulatingSGD(torch.optim.Optimizer):
    """Its gradient sums and counters are optimizer state, so a run resumes between two updates."""

    def __init__(self, network: nn.Module, config: YoloConfig, warmup_steps: int) -> None:
        self._momentum = config.momentum
        self._warmup_steps = warmup_steps
        self._batches_per_update = max(1, round(IMAGES_PER_UPDATE / config.batch))
        decay_scale = config.batch * self._batches_per_update / IMAGES_PER_UPDATE
        kernels: list[Tensor] = []
        norm_weights: list[Tensor] = []
        biases: list[Tensor] = []
        for name, parameter in network.named_parameters():
            vectors = biases if name.endswith("bias") else norm_weights
            (kernels if parameter.ndim > 1 else vectors).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": kernels, "weight_decay": config.weight_decay * decay_scale},
            {"params": norm_weights},
            {"params": biases, "warmup_lr": WARMUP_BIAS_LR},
        ]
        defaults = {"lr": config.learning_rate, "weight_decay": 0.0, "warmup_lr": 0.0}
        super().__init__(groups, defaults)

    @property
    def update_count(self) -> int:
        return int(self._counters["updates"])

    @property
    def has_just_updated(self) -> bool:
        return not self._counters["accumulated_batches"]

    @property
    def _counters(self) -> dict[str, Tensor]:
        counters = self.state[self.param_groups[0]["params"][0]]
        for name in ("batches", "accumulated_batches", "updates"):
            counters.setdefault(name, torch.zeros(()))
        return counters

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        counters = self._counters
        warmup_fraction = min(1, float(counters["batches"]) / self._warmup_steps)
        counters["batches"] += 1
        counters["accumulated_batches"] += 1
        update_interval = round(1 + warmup_fraction * (self._batches_per_update - 1))
        should_update = counters["accumulated_batches"] >= update_interval
        momentum = WARMUP_MOMENTUM + warmup_fraction * (self._momentum - WARMUP_MOMENTUM)
        for group in self.param_groups:
            learning_rate = group["lr"] + (1 - warmup_fraction) * group["warmup_lr"]
            for parameter in group["params"]:
                state = self.state[parameter]
                if "accumulated_gradient" not in state:
                    state["accumulated_gradient"] = torch.zeros_like(parameter)
                    state["momentum_buffer"] = torch.zeros_like(parameter)
                gradient = state["accumulated_gradient"].add_(parameter.grad)
                if should_update:
                    gradient.add_(parameter, alpha=group["weight_decay"])
                    velocity = state["momentum_buffer"].mul_(momentum).add_(gradient)
                    parameter.sub_(gradient.add_(velocity, alpha=momentum), alpha=learning_rate)
                    gradient.zero_()
        if should_update:
            counters["accumulated_batches"].zero_()
            counters["updates"] += 1
