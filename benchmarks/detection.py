"""Accuracy and speed of the detection methods."""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import torch
from torch import nn
from typer import Argument, BadParameter

from benchmarks.measuring import measure_call_rates, print_table
from benchmarks.processes import run_command
from surgsynth import Detector, evaluate_detection, train_detection
from surgsynth.core.geometry import resize_image
from surgsynth.core.size import Size
from surgsynth.data.procedural.dataset import write_scene_dataset
from surgsynth.data.procedural.scene import Scene
from surgsynth.runtime.device import Runtime
from surgsynth.utils.filesystem import require_empty

MODEL_SIZE = Size(256, 144)
IMAGE_SIZES = (MODEL_SIZE, Size(1280, 720), Size(1920, 1080))
ROUND_COUNT = 100


def run_benchmark(
    data: Annotated[Path | None, Argument()] = None,
    out: Annotated[Path | None, Argument()] = None,
    method: str = "fast",
    size: str | None = None,
    minutes: float | None = None,
    seeds: int = 3,
    device: str = "auto",
    ultralytics: Path | None = None,
) -> None:
    """Train on DATA, into the new directory OUT, and evaluate on the test split.

    With no DATA, time Detector.predict on one array against its network, for fast and yolov5n.
    --ultralytics takes a directory that holds that package, to time its YOLOv5n too.
    """
    runtime = Runtime.create(device)
    if data is None:
        print_table(runtime, _time_predict(runtime))
        return
    if out is None:
        raise BadParameter("DATA needs OUT, a new directory for the runs.")
    require_empty(out)
    options = [f"--method={method}", f"--device={device}"]
    options += [f"--size={size}"] if size else []
    options += [f"--minutes={minutes}"] if minutes else []
    seed_metrics = []
    for seed in range(seeds):
        run = out / str(seed)
        training = run_command("train", "detection", data, "--out", run, "--seed", seed, *options)
        result = evaluate_detection(run, data, split="test", device=device)
        seed_metrics.append(
            {
                "mAP@0.5": result.map50,
                "mAP@0.5:0.95": result.map50_95,
                "Median tip error, px": result.tip_error or torch.nan,
                "Training: minutes": training.seconds / 60,
                "Training: steps": training.result["steps"],
                "Training: peak GB": training.gigabytes,
            }
        )
    rows = [[f"{method} on {data.name}", "Mean", "Min", "Max"]]
    for name in seed_metrics[0]:
        values = [metrics[name] for metrics in seed_metrics]
        rows.append([name, *(f"{reduce(values):.4g}" for reduce in (statistics.fmean, min, max))])
    print_table(runtime, rows)
    print_table(runtime, _time_networks(Detector(run, runtime), ultralytics))


def _time_predict(runtime: Runtime) -> list[list[str]]:
    """Train each method briefly on the procedural scene, and compare medians of CPU time."""
    device = str(runtime.device)
    clock = time.process_time if runtime.device.type == "cpu" else time.perf_counter
    scene = Scene(0, MODEL_SIZE).render_frame(0).left
    images = [resize_image(scene, image_size) for image_size in IMAGE_SIZES]
    rows = [[f"At {MODEL_SIZE}", "Network, ms", *(f"Ratio at {size}" for size in IMAGE_SIZES)]]
    with TemporaryDirectory() as directory:
        data = Path(directory, "data")
        write_scene_dataset(data, MODEL_SIZE, {"train": 16})
        for method in ("fast", "yolov5n"):
            run = Path(directory, method)
            config = {"batch": 2, "reviews": 1}
            train_detection(data, run, method=method, steps=20, device=device, config=config)
            detector = Detector(run, runtime)
            calls = [_bind_forward(detector.network, MODEL_SIZE, 1, runtime)]
            calls += [partial(detector.predict, image) for image in images]
            # The calls alternate, so that a change in load affects all of them equally.
            timings = [[_time_call(call, clock) for call in calls] for _ in range(ROUND_COUNT)]
            network_seconds, *predict_seconds = map(statistics.median, zip(*timings, strict=True))
            ratios = [f"{seconds / network_seconds:.2f}" for seconds in predict_seconds]
            rows.append([method, f"{1000 * network_seconds:.2f}", *ratios])
    return rows


def _time_networks(detector: Detector, ultralytics: Path | None) -> list[list[str]]:
    runtime = detector.runtime
    networks: dict[str, nn.Module] = {"surgsynth": detector.network}
    if ultralytics:
        sys.path.append(str(ultralytics))
        tasks = import_module("ultralytics.nn.tasks")
        model = tasks.DetectionModel("yolov5n.yaml", nc=len(detector.class_names), verbose=False)
        networks["Ultralytics"] = runtime.move_to_device(model.eval().fuse(verbose=False))
    size = Size(*(-(-length // 32) * 32 for length in detector.spec.size))
    rows = [["Network ms a frame", *networks]]
    for batch_size in (1, 8):
        calls = {
            name: _bind_forward(network, size, batch_size, runtime)
            for name, network in networks.items()
        }
        rates = measure_call_rates(calls).values()
        cells = [f"{1000 / (batch_size * rate):.2f}" for rate in rates]
        rows.append([f"Batch of {batch_size}", *cells])
    return rows


def _bind_forward(
    network: nn.Module, size: Size, batch_size: int, runtime: Runtime
) -> Callable[[], object]:
    shape = (batch_size, size.height, size.width, 3)
    images = torch.rand(shape, device=runtime.device).permute(0, 3, 1, 2)
    return torch.inference_mode()(runtime.autocast()(lambda: network(images)))


def _time_call(call: Callable[[], object], clock: Callable[[], float]) -> float:
    start_time = clock()
    call()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return clock() - start_time
