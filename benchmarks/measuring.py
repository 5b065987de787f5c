"""Throughput measurement and table output for the benchmarks."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

from surgsynth.reports.result import format_table
from surgsynth.runtime.device import Runtime

ROUND_COUNT = 5
ROUND_SECONDS = 1.0


def measure_call_rates(calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Return median rates over interleaved rounds, so that drift affects all calls equally."""
    rates: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + ROUND_COUNT):  # the first round is a warm-up
        for name, call in calls.items():
            start_time = time.perf_counter()
            count = 0
            while (elapsed := time.perf_counter() - start_time) < ROUND_SECONDS:
                call()
                if torch.accelerator.is_available():
                    torch.accelerator.synchronize()
                count += 1
            rates[name].append(count / elapsed)
    return {name: statistics.median(values[1:]) for name, values in rates.items()}


def print_table(runtime: Runtime, rows: list[list[str]]) -> None:
    hardware = (
        torch.cuda.get_device_name()
        if runtime.device.type == "cuda"
        else f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
    )
    print(f"{runtime} ({hardware}), PyTorch {torch.__version__}\n{format_table(rows)}")
