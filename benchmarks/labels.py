"""mAP against the number of labelled frames, for each detection method."""

from pathlib import Path
from statistics import fmean

from benchmarks.measuring import print_table
from benchmarks.subsets import write_subset
from surgsynth import augment, evaluate_detection, open_dataset, train_detection
from surgsynth.runtime.device import Runtime


def run_benchmark(
    data: Path,
    out: Path,
    counts: str = "20,50,200,1078",
    methods: str = "fast,dinov2,yolov5n",
    seeds: int = 1,
    device: str = "auto",
) -> None:
    """Run `augment` and `train detection` on each number of DATA's frames, with defaults.

    The same command resumes in OUT.
    """
    dataset = open_dataset(data)
    rows = [["Labelled frames", *methods.split(",")]]
    for count in counts.split(","):
        directory = out / count
        subset, _ = write_subset(dataset, int(count), directory / "subset")
        synthetic = directory / "augment/synthetic"
        if not synthetic.exists():
            augment(subset, synthetic.parent, check=False, device=device)
        rows.append([count])
        for method in methods.split(","):
            scores = []
            for seed in range(seeds):
                run = directory / method / f"augment-{seed}"
                train_detection(
                    subset, run, method=method, synthetic=synthetic, seed=seed, device=device
                )
                scores.append(evaluate_detection(run, subset, split="test", device=device).map50)
            rows[-1].append(f"{fmean(scores):.3f}")
    print_table(Runtime.create(device), rows)
