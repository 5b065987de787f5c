"""The gain in mAP from each kind of synthetic frame, at an equal number of steps."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.measuring import print_table
from benchmarks.subsets import write_subset
from surgsynth import augment, generate, open_dataset, train_synthesis
from surgsynth.core.geometry import center_crop_boxes
from surgsynth.core.size import resolve_training_size
from surgsynth.core.types import Box, Dataset, Frame
from surgsynth.data.frame_loader import load_frames
from surgsynth.data.labelled_frames import require_boxes
from surgsynth.detection.augment.command import DEFAULT_COUNT
from surgsynth.detection.experiment import Experiment, ScoredRun, compare_map50
from surgsynth.detection.leakage import Exposure, require_ground_truth
from surgsynth.detection.plan import TrainingFrames, get_default_steps
from surgsynth.io.annotations.writer import write_ultralytics
from surgsynth.io.image_writer import write_image
from surgsynth.models.registry import get_method
from surgsynth.runtime.device import Runtime
from surgsynth.utils.filesystem import stage_directory

GENERATOR_STEPS = 1000
MAX_OCCLUSION = 0.7


def run_benchmark(
    data: Path,
    out: Path,
    arms: str = "augment,unlabelled",
    method: str = "fast",
    seeds: int = 3,
    frames: int | None = None,
    unlabelled: Path | None = None,
    device: str = "auto",
) -> None:
    """Train each of --arms and a real-only arm on DATA, and evaluate them on the test split.

    The arms are augment, copy-paste, generator, and unlabelled, which adds a teacher to augment
    and is compared with it. --frames keeps that many training frames, evenly spaced, and the others
    are the default for --unlabelled. The same command resumes in OUT.
    """
    if frames:
        data, other_frames = write_subset(open_dataset(data), frames, out / "subset")
        unlabelled = unlabelled or other_frames
    dataset = open_dataset(data)

    def write_generated(directory: Path) -> None:
        run = out / "generator-run"
        train_synthesis(data, run, condition="boxes", steps=GENERATOR_STEPS, device=device)
        generate(run, directory / "synthetic", count=DEFAULT_COUNT, device=device)

    writers: dict[str, Callable[[Path], object]] = {
        "augment": lambda directory: augment(data, directory, check=False, device=device),
        "copy-paste": lambda directory: _write_copy_paste(dataset, directory / "synthetic"),
        "generator": write_generated,
    }
    all_frames = TrainingFrames.from_datasets(dataset, unlabelled=unlabelled)
    exposure = Exposure.from_frames(all_frames.real + all_frames.unlabelled)
    test_frames = require_ground_truth(dataset, "test", exposure).frames
    experiment = Experiment(out / method, get_method("detection", method), None, device, None)
    steps = get_default_steps(experiment.method, all_frames)

    @cache
    def score_arm(arm: str) -> list[ScoredRun]:
        arm_frames = all_frames.select_real()
        if arm != "real":
            writer_name = "augment" if arm == "unlabelled" else arm
            synthetic = out / writer_name / "synthetic"
            if not synthetic.exists():
                writers[writer_name](synthetic.parent)
            extra = unlabelled if arm == "unlabelled" else None
            arm_frames = TrainingFrames.from_datasets(dataset, open_dataset(synthetic), extra)
        runs = [experiment.train_run(arm, seed, steps, arm_frames) for seed in range(seeds)]
        return [experiment.score_run(run, test_frames) for run in runs]

    heading = f"{method}, {len(all_frames.real)} frames, {steps} steps"
    rows = [[heading, "Without", "With", "Gain", "95% interval", "p"]]
    for arm in arms.split(","):
        if arm != "unlabelled" or unlabelled:
            baseline = score_arm("augment" if arm == "unlabelled" else "real")
            difference = compare_map50(baseline, score_arm(arm), test_frames)
            rows.append([arm, *difference.format_cells()[:5]])
    print_table(Runtime.create(device), rows)


def _write_copy_paste(dataset: Dataset, directory: Path) -> None:
    """Write the control: one or two box crops, pasted unchanged at random positions."""
    real_frames = require_boxes(dataset, "train")
    size = resolve_training_size(None, [frame.size for frame in real_frames])
    images = list(load_frames(real_frames, size))
    labels = [center_crop_boxes(frame, size) for frame in real_frames]
    instances = [(image, box) for image, boxes in zip(images, labels, strict=True) for box in boxes]
    rng = np.random.default_rng(0)
    frames = []
    with stage_directory(directory) as staging_directory:
        for index in range(DEFAULT_COUNT):
            background_index = rng.integers(len(real_frames))
            image = images[background_index].copy()
            boxes = list(labels[background_index])
            for instance_index in rng.integers(len(instances), size=index % 2 + 1):
                source_image, source_box = instances[instance_index]
                x1, y1, x2, y2 = map(round, source_box.to_pixels(size))
                box_wh = np.array([x2 - x1, y2 - y1])
                position = rng.integers(size - box_wh + 1)
                x, y = position
                image[y : y + box_wh[1], x : x + box_wh[0]] = source_image[y1:y2, x1:x2]
                pasted_box = Box(source_box.name, *position / size, *(position + box_wh) / size)
                boxes = [
                    box for box in boxes if _compute_occlusion(box, pasted_box) < MAX_OCCLUSION
                ]
                boxes.append(pasted_box)
            path = staging_directory / f"images/{index:06d}.png"
            write_image(path, image)
            frames.append(Frame(path, size, boxes=tuple(boxes)))
        write_ultralytics(staging_directory, frames, dataset.classes)


def _compute_occlusion(box: Box, occluder: Box) -> float:
    overlap_wh = np.minimum(box[3:], occluder[3:]) - np.maximum(box[1:3], occluder[1:3])
    return float(overlap_wh.clip(0).prod() / ((box.x2 - box.x1) * (box.y2 - box.y1)))
