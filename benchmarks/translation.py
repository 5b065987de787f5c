"""What `fast` changes and what it keeps, on held-out footage of a phantom."""

from pathlib import Path

from benchmarks.measuring import print_table
from benchmarks.processes import run_command
from surgsynth import evaluate_translation
from surgsynth.runtime.device import Runtime
from surgsynth.translation.evaluate.command import MAX_FRAMES


def run_benchmark(
    source: Path,
    targets: list[Path],
    test: Path,
    real: Path,
    out: Path,
    masks: Path | None = None,
    size: str | None = None,
    steps: int | None = None,
    frames: int = MAX_FRAMES,
    device: str = "auto",
) -> None:
    """Train from SOURCE to TARGETS, and evaluate TEST against REAL. --masks belong to TEST."""
    values = {"size": size, "steps": steps, "device": device}
    options = [f"--{name}={value}" for name, value in values.items() if value]
    run_command("train", "translation", source, *targets, "--out", out / "run", *options)
    result = evaluate_translation(
        out / "run", test, real=real, masks=masks, frames=frames, out=out / "report", device=device
    )
    print_table(Runtime.create(device), result.get_table())
    print(f"{result.n} frames at {result.size}. Gap closed: {result.gap_closed:.0%}")
