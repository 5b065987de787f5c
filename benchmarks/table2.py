"""Table 2 of Torkamani-Azar et al.: training on frames with tools, on all, and with classes."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import print_table
from surgsynth import evaluate_images, generate, open_dataset, train_synthesis
from surgsynth.core.types import Dataset
from surgsynth.data.labelled_frames import require_boxes
from surgsynth.runtime.device import Runtime


def run_benchmark(
    data: Path,
    out: Path,
    methods: str = "fast,diffaugment,ada",
    size: str = "64",
    minutes: float = 3,
    count: int = 102,
    config: Path | None = None,
    inception: Path | None = None,
    device: str = "auto",
) -> None:
    """DATA needs frames both with and without boxes. Repeating the command resumes in OUT.

    --minutes applies to each run, and --config to the StyleGAN2 methods.
    """
    set_paths = []
    training_cells = []
    with TemporaryDirectory() as directory:
        arms = {
            "tools": (_copy_frames_with_tools(open_dataset(data), Path(directory)), "none"),
            "all": (data, "none"),
            "conditional": (data, "class"),
        }
        for method in methods.split(","):
            for arm, (frames, condition) in arms.items():
                run = out / "runs" / f"{method}-{arm}"
                generated = out / "generated" / f"{method}-{arm}"
                training = train_synthesis(
                    frames,
                    run,
                    method=method,
                    condition=condition,
                    size=size,
                    minutes=minutes,
                    config=None if method == "fast" else config,
                    device=device,
                )
                if not (generated / "manifest.json").exists():
                    generate(run, generated, count=count, keep_copies=True, device=device)
                set_paths.append(generated)
                training_cells.append([f"{training.steps}", f"{training.figures['diversity']:.2f}"])
    report = None if (out / "report").exists() else out / "report"
    result = evaluate_images(data, set_paths, inception=inception, out=report, device=device)
    runtime = Runtime.create(device)
    named_sets = [replace(image_set, name=image_set.path.name) for image_set in result.sets]
    result = replace(result, sets=named_sets)
    print_table(runtime, result.get_table())
    rows = [
        [image_set.name, *cells, f"{len(image_set.audit.near_copies) if image_set.audit else ''}"]
        for image_set, cells in zip(result.sets, training_cells, strict=True)
    ]
    print_table(runtime, [["Run", "Steps", "Diversity", "Near copies"], *rows])


def _copy_frames_with_tools(dataset: Dataset, directory: Path) -> Path:
    frames = require_boxes(dataset, "train") + dataset.split("val")
    for index, frame in enumerate(frame for frame in frames if frame.boxes):
        (directory / frame.split).mkdir(exist_ok=True)
        shutil.copyfile(frame.path, directory / frame.split / f"{index:06d}{frame.path.suffix}")
    return directory
