"""The time and memory of a StyleGAN2 training step. It needs no data and no download."""

import json
import sys
import time
from collections.abc import Callable
from copy import deepcopy
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.measuring import print_table
from benchmarks.processes import run_python
from surgsynth.cli.allocator import retain_freed_memory
from surgsynth.core.size import Size
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.models.spec import ModelSpec
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.data import TrainingData
from surgsynth.synthesis.methods.stylegan.config import StyleGanConfig
from surgsynth.synthesis.methods.stylegan.method import PATH_INTERVAL, R1_INTERVAL, StyleGanMethod
from surgsynth.training.checkpoint import TrainingState
from surgsynth.training.method import Step
from surgsynth.training.step_runner import StepRunner

CHANNEL_BASE = 16384
StepFunction = Callable[[int], object]


def run_benchmark(
    side: int = 256, batch: int = 8, device: str = "auto", stylegan2: Path | None = None
) -> None:
    """Time a training step. --stylegan2 takes a checkout of NVlabs/stylegan2-ada-pytorch."""
    rows = [["", "Seconds per step", "Seconds for 1,000 frames", "Peak GB"]]
    for name, checkout in [("surgsynth", ""), *([("Official", stylegan2)] if stylegan2 else [])]:
        process = run_python("-m", "benchmarks.stylegan", side, batch, device, checkout)
        seconds = process.result["seconds"]
        gigabytes = process.result["gigabytes"] or process.gigabytes
        rows.append([name, f"{seconds:.3g}", f"{1000 * seconds / batch:.4g}", f"{gigabytes:.2f}"])
    print_table(Runtime.create(device), rows)


def _measure_mean_step_seconds(run_step: StepFunction, rounds: int) -> float:
    """Weight the steps with two, one and no penalties by their frequencies."""

    def time_step(index: int) -> float:
        start_time = time.perf_counter()
        run_step(index)
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return time.perf_counter() - start_time

    for _ in range(min(rounds, 3)):  # on CUDA, step 1 compiles and step 2 captures the graphs
        time_step(0)
    path_count = R1_INTERVAL // PATH_INTERVAL
    counts = {0: 1, PATH_INTERVAL: path_count - 1, 1: R1_INTERVAL - path_count}
    total = sum(count * time_step(index) for _ in range(rounds) for index, count in counts.items())
    return total / rounds / R1_INTERVAL


def _create_surgsynth_step(size: int, batch_size: int, runtime: Runtime) -> StepFunction:
    """It includes DiffAugment, which the official step does not."""
    config = StyleGanConfig.read({"channel_base": CHANNEL_BASE, "batch": batch_size})
    spec = ModelSpec(
        task="synthesis", method="diffaugment", size=Size(size, size), seed=0, config={}
    )
    frames = TensorCache(torch.randint(256, (batch_size, size, size, 3), dtype=torch.uint8))
    data = TrainingData(frames, torch.zeros(batch_size, dtype=torch.long), [], TensorCache([]))
    state = TrainingState(StyleGanMethod(spec, config, data, runtime))
    step_runner = StepRunner(state, runtime, config.cuda_graphs)
    return lambda index: step_runner(Step(index, 0))


def _create_official_step(
    checkout: str, size: int, batch_size: int, runtime: Runtime
) -> StepFunction:
    """Use the official networks and loss, with their default float16 layers on CUDA."""
    sys.path.insert(0, checkout)
    networks = import_module("training.networks")
    device = runtime.device
    options = {"channel_base": CHANNEL_BASE, "conv_clamp": 256}
    options["num_fp16_res"] = 4 if device.type == "cuda" else 0
    generator = networks.Generator(512, 0, 512, size, 3, {"num_layers": 2}, options).to(device)
    discriminator = networks.Discriminator(0, size, 3, **options).to(device)
    ema_generator = deepcopy(generator).requires_grad_(False)
    loss = import_module("training.loss").StyleGAN2Loss(
        device, generator.mapping, generator.synthesis, discriminator
    )
    optimizers = {
        network: torch.optim.Adam(network.parameters(), 0.001, (0.0, 0.99))
        for network in (generator, discriminator)
    }
    phases = [("Gmain", generator, 1), ("Greg", generator, PATH_INTERVAL)]
    phases += [("Dmain", discriminator, 1), ("Dreg", discriminator, R1_INTERVAL)]
    frames = torch.rand(batch_size, 3, size, size, device=device)
    classes = torch.zeros(batch_size, 0, device=device)

    def run_step(index: int) -> None:
        for name, network, interval in phases:
            if index % interval == 0:
                generator.requires_grad_(network is generator)
                discriminator.requires_grad_(network is discriminator)
                latents = torch.randn(batch_size, 512, device=device)
                loss.accumulate_gradients(name, frames, classes, latents, classes, True, interval)
                optimizers[network].step()
                optimizers[network].zero_grad()
        for ema, current in zip(ema_generator.parameters(), generator.parameters(), strict=True):
            ema.lerp_(current.detach(), 0.001)

    return run_step


def _print_measurements(size: int, batch_size: int, device: str, checkout: str) -> None:
    retain_freed_memory()  # for both implementations
    runtime = Runtime.create(device)
    if checkout:
        run_step = _create_official_step(checkout, size, batch_size, runtime)
    else:
        run_step = _create_surgsynth_step(size, batch_size, runtime)
    is_cuda = runtime.device.type == "cuda"
    seconds = _measure_mean_step_seconds(run_step, rounds=20 if is_cuda else 1)
    gigabytes = torch.cuda.max_memory_reserved() / 1e9 if is_cuda else None
    print(json.dumps({"seconds": seconds, "gigabytes": gigabytes}))


if __name__ == "__main__":
    _print_measurements(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
