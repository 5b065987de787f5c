"""The three translation methods on stereo video, after equal training times."""

from pathlib import Path

from benchmarks.measuring import print_table
from surgsynth import evaluate_translation, train_translation
from surgsynth.runtime.device import Runtime
from surgsynth.translation.evaluate.results import build_metric_table


def run_benchmark(
    data: Path,
    out: Path,
    methods: str = "fast,cross-domain,cyclegan",
    width: int = 16,
    mono_minutes: float = 20,
    stereo_minutes: float = 5,
    device: str = "auto",
) -> None:
    """DATA holds the directories phantom, laparoscopy and stereo. The same command resumes in OUT.

    --width applies to `cross-domain` and `cyclegan`.
    """
    stereo_target = data / "stereo/invivo/seq21"
    reference = min((stereo_target / "left").iterdir())
    metrics: dict[str, dict[str, float]] = {}
    for method in methods.split(","):
        config = {} if method == "fast" else {"width": width}
        mono_run = out / method / "mono"
        stereo_run = out / method / "stereo"
        train_translation(
            data / "phantom/train",
            [data / "laparoscopy/train/v03", data / "laparoscopy/train/v04"],
            mono_run,
            method=method,
            size=256,
            minutes=mono_minutes,
            config=config,
            device=device,
        )
        train_translation(
            data / "phantom/stereo/seq6",
            stereo_target,
            stereo_run,
            method=method,
            start_from=mono_run,
            minutes=stereo_minutes,
            device=device,
        )
        method_metrics = evaluate_translation(
            stereo_run,
            data / "phantom/stereo/heart_side_by_side.mp4",
            stereo="side-by-side",
            real=data / "stereo/heart_side_by_side.mp4",
            real_stereo="side-by-side",
            reference=None if method == "cyclegan" else reference,
            frames=50,
            device=device,
        ).figures
        metrics = method_metrics | metrics | {method: method_metrics["translated"]}
    del metrics["translated"]
    print_table(Runtime.create(device), build_metric_table(metrics))
