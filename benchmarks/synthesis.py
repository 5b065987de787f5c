"""Quality, novelty and cost of `train synthesis` on a dataset."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.measuring import measure_call_rates, print_table
from benchmarks.processes import run_command
from benchmarks.speed import create_forward_call
from surgsynth import evaluate_images, open_dataset
from surgsynth.core.size import Size
from surgsynth.core.types import Frame
from surgsynth.data.frame_loader import load_frames
from surgsynth.metrics.nearest_neighbors import compute_nearest_distances
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.model import ImageGenerator
from surgsynth.utils.filesystem import require_empty


def run_benchmark(
    data: Path,
    out: Path,
    method: str = "fast",
    size: str = "128",
    minutes: float = 10,
    count: int = 102,
    config: Path | None = None,
    keep_copies: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Train on DATA into the new directory OUT, and evaluate against the test split."""
    require_empty(out)
    dataset = open_dataset(data)
    runtime = Runtime.create(device)
    training_frames = dataset.require_split("train")
    test_frames = dataset.require_split("test")
    run = out / "run"
    generated = out / "generated"
    common_options = [f"--seed={seed}", f"--device={device}"]

    options = [f"--method={method}", f"--size={size}", f"--minutes={minutes}", *common_options]
    options += [f"--config={config}"] if config else []
    training = run_command("train", "synthesis", data, "--out", run, *options)
    options = [*common_options, "--keep-copies"] if keep_copies else common_options
    generation = run_command("generate", run, "--count", count, "--out", generated, *options)
    evaluation = evaluate_images(data, generated, out=out / "report", device=device)
    references = _load_grayscale(training_frames, evaluation.size)
    sample_distance, test_distance = (
        compute_nearest_distances(_load_grayscale(frames, evaluation.size), references).median()
        for frames in (open_dataset(generated).frames, test_frames)
    )
    network = ImageGenerator(run, runtime).network
    call_rates = measure_call_rates({"forward": create_forward_call(network, runtime)})
    fps = call_rates["forward"] * network.batch_size

    synthetic = evaluation.synthetic
    floor = evaluation.floor
    rows = [
        [f"{data.name} at {evaluation.size}, n = {synthetic.n}", "Synthetic", "Real"],
        ["FD-DINOv2", f"{synthetic.frechet_distance:.0f}", f"{floor.frechet_distance:.0f}"],
        ["KD-DINOv2", f"{synthetic.kernel_distance:.2f}", f"{floor.kernel_distance:.2f}"],
        [
            "Median L1 to the nearest training frame",
            f"{sample_distance:.2f}",
            f"{test_distance:.2f}",
        ],
        ["  relative to the test frames", f"{sample_distance / test_distance:.2f}", ""],
        ["Near copies that were withheld", f"{generation.result['withheld']}", ""],
        ["Training: minutes", f"{training.seconds / 60:.2f}", ""],
        ["Training: steps", f"{training.result['steps']}", ""],
        ["Training: the best model's step", f"{training.result['best_step']}", ""],
        ["Training: peak GB", f"{training.gigabytes:.2f}", ""],
        ["generate: seconds for the whole command", f"{generation.seconds:.1f}", ""],
        ["generate: frames/s in the network", f"{fps:.0f}", ""],
    ]
    print_table(runtime, rows)


def _load_grayscale(frames: Sequence[Frame], size: Size) -> Tensor:
    images = load_frames(frames, size)
    return torch.from_numpy(np.stack([image.mean(-1, dtype=np.float32) for image in images]))
