"""A tiny adversarial method that uses every feature of the loop.

It has several phases, a lazy regularizer that shares an optimizer, and batch-norm statistics. As a
script, it trains in its own process: `toy.py RUN STEPS [SIGNAL SIGNAL_STEP]`.
"""

import atexit
import os
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from surgsynth.core.size import Size
from surgsynth.models.config import MethodConfig
from surgsynth.models.registry import MethodSpec
from surgsynth.models.run_directory import RunRecord
from surgsynth.nn.muon import create_muon_with_adam
from surgsynth.training.budget import Budget
from surgsynth.training.job import TrainingJob
from surgsynth.training.launch import TrainingPlan, run_training
from surgsynth.training.method import Method, Phase, ValidationResult, compute_warmup_stable_decay


class ToyMethod(Method):
    def __init__(self, spec, config, data, runtime):
        data["instances"].append(self)
        self.device = runtime.device
        self.on_step = data["on_step"]
        self.scores = data["scores"]
        self.inject_nan = False
        self.network = runtime.move_to_device(
            nn.Sequential(nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 2, 2))
        )
        self.auxiliary_modules = runtime.move_to_device(nn.Conv2d(2, 1, 1))
        generator = create_muon_with_adam(self.network, 0.02, 0.05, [self.network[-1]])
        discriminator = [torch.optim.Adam(self.auxiliary_modules.parameters(), 0.01)]
        self.phases = [
            Phase("generator", generator, self.compute_generator_losses, 1, self.get_lr_multiplier),
            Phase("discriminator", discriminator, self.compute_discriminator_losses),
            Phase("decay", discriminator, self.compute_decay_losses, interval=4),
        ]

    def get_lr_multiplier(self, step):
        self.inject_nan = self.on_step(step.index)
        return compute_warmup_stable_decay(step)

    def generate_batch(self):
        return self.network(torch.randn(8, 2, 4, 4, device=self.device))

    def compute_generator_losses(self, step):
        fake = self.generate_batch()
        return {
            "regression": (fake - 3).square().mean() * (torch.nan if self.inject_nan else 1),
            "adversarial": -0.01 * self.auxiliary_modules(fake).mean(),
        }

    def compute_discriminator_losses(self, step):
        return {"fake": (self.auxiliary_modules(self.generate_batch()) - 1).square().mean()}

    def compute_decay_losses(self, step):
        return {"l2": self.auxiliary_modules.weight.square().sum()}

    def validate(self, ema_network):
        score = next(self.scores) if self.scores else None
        return ValidationResult(np.zeros((4, 4, 3), np.uint8), score)


TOY_METHOD = MethodSpec(
    task="toy", name="toy", config_class=MethodConfig, network_class=None, method_class=ToyMethod
)


def train_toy(run_directory, *, on_step=lambda index: None, scores=None, instances=None, **options):
    """A true result of `on_step(index)` injects NaN. `instances` collects the methods built."""
    job = TrainingJob.create(TOY_METHOD, run_directory, **{"device": "cpu"} | options)
    data = {
        "on_step": on_step,
        "scores": scores,
        "instances": [] if instances is None else instances,
    }
    record = RunRecord(spec=job.create_spec(Size(4, 4)), data={})
    plan = TrainingPlan(record, Budget(steps=1), lambda mask_log: data)
    return run_training(job, lambda: plan, keep_text=True)


if __name__ == "__main__":
    run_directory, steps, *fault = sys.argv[1:]
    rank = os.environ.get("RANK", "0")

    def send_signal(index):
        if fault and index == int(fault[1]) and rank == "1":
            os.kill(os.getpid(), int(fault[0]))

    @atexit.register
    def fail_if_process_group_outlives_interpreter():
        if any("gloo" in path.read_text() for path in Path("/proc/self/task").glob("*/comm")):
            os._exit(1)

    methods = []
    result = train_toy(run_directory, steps=int(steps), on_step=send_signal, instances=methods)
    weights = nn.utils.parameters_to_vector(
        parameter.detach().contiguous() for parameter in methods[0].network.parameters()
    )
    np.save(f"{run_directory}-rank{rank}.npy", [result.resumed_from, *weights.tolist()])
