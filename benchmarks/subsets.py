"""Datasets with fewer labelled training frames."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from surgsynth.core.types import Dataset, Frame
from surgsynth.io.annotations.writer import write_ultralytics
from surgsynth.utils.filesystem import stage_directory
from surgsynth.utils.sequences import subsample_evenly


def write_subset(
    dataset: Dataset, training_count: int, directory: Path
) -> tuple[Path, Path | None]:
    """Keep `training_count` evenly spaced training frames.

    Returns the dataset, and a directory of the other training frames, if any, without labels.
    """
    training_frames = dataset.split("train")
    kept_frames = subsample_evenly(training_frames, training_count)
    other_frames = [frame for frame in training_frames if frame not in kept_frames]
    if not (directory / "data/data.yaml").exists():
        with stage_directory(directory) as staging_directory:
            frames = kept_frames + dataset.split("val") + dataset.split("test")
            copies = _copy_frames(frames, staging_directory / "data/images")
            write_ultralytics(staging_directory / "data", copies, dataset.classes)
            _copy_frames(other_frames, staging_directory / "unlabelled")
    return directory / "data", directory / "unlabelled" if other_frames else None


def _copy_frames(frames: Sequence[Frame], directory: Path) -> list[Frame]:
    copies = []
    for frame in frames:
        path = directory / frame.split / (frame.category or "") / frame.path.name
        path.parent.mkdir(parents=True, exist_ok=True)
        copies.append(replace(frame, path=shutil.copyfile(frame.path, path)))
    return copies
