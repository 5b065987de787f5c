"""Training and generation speed. It uses rendered frames and random weights, with no download."""

import csv
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from safetensors.torch import save_file

from benchmarks.measuring import measure_call_rates, print_table
from benchmarks.processes import run_command
from surgsynth.core.size import Size
from surgsynth.data.procedural.dataset import write_scene_dataset
from surgsynth.nn.backbones import RESNET
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.model import ImageGenerator
from surgsynth.synthesis.network import GeneratorNetwork
from surgsynth.utils.weights import WEIGHTS_DIRECTORY_VARIABLE

FRAME_COUNT = 16


def run_benchmark(
    sides: str = "128,256,512,1024",
    steps: int = 40,
    device: str = "auto",
    stylegan2: Path | None = None,
) -> None:
    """Time training and generation at each size.

    --stylegan2 takes a checkout of NVlabs/stylegan2-ada-pytorch, whose generator is also timed.
    """
    runtime = Runtime.create(device)
    rows = [["Size", "Training steps/s", "Training peak GB", "Frames/s"]]
    if stylegan2:
        rows[0] += ["StyleGAN2 frames/s", "Ratio"]
    with TemporaryDirectory() as directory:
        os.environ[WEIGHTS_DIRECTORY_VARIABLE] = directory
        save_file(timm.create_model(RESNET).state_dict(), Path(directory, f"{RESNET}.safetensors"))
        data = Path(directory, "data")
        write_scene_dataset(data, Size(256, 256), {"train": FRAME_COUNT})
        for size in map(int, sides.split(",")):
            run = Path(directory, f"run{size}")
            options = [f"--size={size}", f"--steps={steps}", f"--device={device}"]
            training = run_command("train", "synthesis", data, "--out", run, *options)
            network = ImageGenerator(run, runtime).network
            batch_size = network.batch_size
            calls = {"surgsynth": create_forward_call(network, runtime)}
            if stylegan2:
                calls["official"] = _create_official_call(stylegan2, size, batch_size, runtime)
            fps, *official_fps = (rate * batch_size for rate in measure_call_rates(calls).values())
            step_rate = _read_steps_per_second(run)
            row = [f"{size}x{size}", f"{step_rate:.1f}", f"{training.gigabytes:.2f}", f"{fps:.0f}"]
            if official_fps:
                row += [f"{official_fps[0]:.1f}", f"{fps / official_fps[0]:.0f}x"]
            rows.append(row)
    print_table(runtime, rows)


def create_forward_call(network: GeneratorNetwork, runtime: Runtime) -> Callable[[], object]:
    """Return a function that generates one batch as `generate` does, without file output."""
    noise = torch.randn(network.batch_size, *network.noise_shape, device=runtime.device)
    classes = torch.zeros(network.batch_size, dtype=torch.long, device=runtime.device)
    boxes = torch.zeros(network.batch_size, 0, 5, device=runtime.device)
    return torch.inference_mode()(runtime.autocast()(lambda: network(noise, classes, boxes)))


def _create_official_call(
    checkout: Path, size: int, batch_size: int, runtime: Runtime
) -> Callable[[], object]:
    """Use the channel base of the official `auto` configuration."""
    sys.path.insert(0, str(checkout))
    options = {"channel_base": 32768 if size >= 512 else 16384}
    generator = import_module("training.networks").Generator(
        512, 0, 512, size, 3, mapping_kwargs={"num_layers": 2}, synthesis_kwargs=options
    )
    generator.to(runtime.device).eval()
    noise = torch.randn(batch_size, 512, device=runtime.device)
    return torch.inference_mode()(lambda: generator(noise, None, noise_mode="const"))


def _read_steps_per_second(run: Path) -> float:
    """Use the median interval in the log, which excludes startup, validation and checkpoints."""
    with (run / "log.csv").open(newline="") as log:
        rows = torch.tensor(
            [[int(row["step"]), float(row["seconds"])] for row in csv.DictReader(log)]
        )
    steps, seconds = rows.diff(dim=0).T
    return 1 / float((seconds / steps).median())
