"""`surgsynth compare`: test whether synthetic frames improve a detector."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from surgsynth.data.dataset import open_dataset
from surgsynth.detection.experiment import (
    Comparison,
    Experiment,
    ScoredRun,
    compare_map50,
    describe_unlabelled_gain,
)
from surgsynth.detection.leakage import Exposure, require_ground_truth
from surgsynth.detection.plan import TrainingFrames, get_default_steps
from surgsynth.errors import DataError, OutputError, ParameterError
from surgsynth.io.splits import select_held_out_split
from surgsynth.models.config import ConfigSource
from surgsynth.models.migrations import add_missing_settings
from surgsynth.models.registry import get_method
from surgsynth.models.run_directory import RunDirectory
from surgsynth.reports.html import write_report
from surgsynth.runtime.device import Runtime
from surgsynth.training.budget import Budget
from surgsynth.utils.documents import Document
from surgsynth.utils.filesystem import PathLike, lock_directory, require_empty, write_atomically
from surgsynth.utils.logging import get_logger
from surgsynth.utils.seeds import check_seed

logger = get_logger(__name__)

RECORD_FILE = "comparison.json"
MAX_SEEDS = 100


class ComparisonRecord(Document):
    """What a comparison must match to resume."""

    format: str = "surgsynth-comparison"
    version: int = 1
    method: str
    steps: dict[str, int]


def compare(
    data: PathLike,
    synthetic: PathLike,
    out: PathLike,
    *,
    method: str = "fast",
    unlabelled: PathLike | None = None,
    seeds: int = 5,
    size: int | str | None = None,
    steps: int | None = None,
    equal_epochs: bool = False,
    split: str | None = None,
    seed: int = 0,
    device: str = "auto",
    config: ConfigSource = None,
) -> Comparison:
    """Train detectors with and without synthetic frames, and test the difference in mAP.

    Args:
        data: A labelled dataset with a val or test split.
        synthetic: A labelled dataset of synthetic frames.
        out: The output directory: a new one, or one to resume.
        method: "fast", "dinov2", "yolov5n" or the name of a registered method.
        unlabelled: A video or directory of frames, for a third arm that also has a teacher.
        seeds: The number of runs in each arm, from 2 to 100.
        size: The input size: the longer side in pixels, or "WIDTHxHEIGHT".
        steps: The training steps of each run. The default is the method's.
        equal_epochs: Whether to pool real and synthetic frames, and scale the augmented arm's steps
            with its frame count, as Torkamani-Azar et al. do. By default both arms get `steps`.
        split: The split to score. The default is test, or else val.
        seed: The first run's seed. The others follow it.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        config: A TOML, YAML or JSON file, or a mapping, of the method's settings.

    Returns:
        The scores of both arms, and their differences with confidence intervals.
    """
    if not 2 <= seeds <= MAX_SEEDS:
        raise ParameterError(f"`seeds` must be from 2 to {MAX_SEEDS}, not {seeds}.")
    check_seed(seed)
    check_seed(seed + seeds - 1)
    Runtime.create(device)  # rejects an invalid `device` before anything is written
    method_spec = get_method("detection", method)
    directory = Path(out)
    stored = _read_record(directory)
    method_config = method_spec.config_class.read(config, _read_stored_config(directory, method))
    dataset = open_dataset(data)
    logger.info(dataset.describe())
    synthetic_dataset = open_dataset(synthetic)
    frames = TrainingFrames.from_datasets(dataset, synthetic_dataset, unlabelled)
    scored_split = select_held_out_split(dataset, split)
    if scored_split == "train":
        raise DataError(
            f"{data} needs a val or test split to compare on. surgsynth prepare creates them."
        )
    exposure = Exposure.from_frames(frames.real + frames.unlabelled)
    exposure |= Exposure.from_synthetic(synthetic_dataset, frames.synthetic)
    ground_truth = require_ground_truth(dataset, scored_split, exposure)

    notes = list(frames.warnings)
    default_steps = get_default_steps(method_spec, frames, method_config)
    if stored and stored.method == method:
        default_steps = stored.steps["real"]  # an earlier version's default may differ
    steps = Budget(steps=steps).steps or default_steps
    record = ComparisonRecord(method=method, steps={"real": steps, "augmented": steps})
    # `model_dump` omits the fields that a run does not store, which `config` may still set.
    overrides = {name: getattr(method_config, name) for name in method_config.model_fields_set}
    run_config = method_config.model_dump() | overrides
    if equal_epochs:
        step_ratio = 1 + len(frames.synthetic) / len(frames.real)
        record.steps["augmented"] = round(steps * step_ratio)
        run_config |= {"synthetic_share": 1 - 1 / step_ratio, "synthetic_first": False}
        notes.append(
            f"The augmented arm had {step_ratio:.1f} times the updates, which may explain any gain."
        )

    _check_resumable(directory, stored, record)
    with lock_directory(directory):
        write_atomically(directory / RECORD_FILE, record.encode())
        experiment = Experiment(directory, method_spec, size, device, run_config)
        arms = {"real": frames.select_real(), "augmented": replace(frames, unlabelled=[])}
        if frames.unlabelled:
            arms["unlabelled"] = frames
        runs: dict[str, list[ScoredRun]] = {arm: [] for arm in arms}
        for run_seed in range(seed, seed + seeds):
            for arm, arm_frames in arms.items():
                arm_steps = record.steps["real" if arm == "real" else "augmented"]
                training = experiment.train_run(arm, run_seed, arm_steps, arm_frames)
                runs[arm].append(experiment.score_run(training, ground_truth.frames))
        result = Comparison.from_runs(
            runs["real"],
            runs["augmented"],
            report=directory / "report.html",
            ground_truth=ground_truth,
            steps=record.steps,
            notes=notes,
        )
        if frames.unlabelled:
            gain = compare_map50(runs["augmented"], runs["unlabelled"], ground_truth.frames)
            notes = [describe_unlabelled_gain(gain, result.undertrained), *result.notes]
            result = replace(result, unlabelled_gain=gain, notes=notes)
        result_json = json.dumps(asdict(result) | {"report": result.report.name}, indent=1)
        write_atomically(directory / "results.json", result_json.encode())
        sections = [result.build_section(), result.build_video_section()]
        write_report(result.report, "Real against real + synthetic", sections)
    return result


def _read_record(directory: Path) -> ComparisonRecord | None:
    path = directory / RECORD_FILE
    return ComparisonRecord.parse(path.read_bytes(), path) if path.is_file() else None


def _read_stored_config(directory: Path, method: str) -> dict[str, Any]:
    """Return the config of the finished runs, so that further seeds train as they did."""
    for path in sorted(directory.glob("real-*/run.json")):
        record = RunDirectory(path.parent).read_record()
        if record and record.spec.method == method:
            return add_missing_settings(record.spec.task, method, record.spec.config)
    return {}


def _check_resumable(
    directory: Path, stored: ComparisonRecord | None, record: ComparisonRecord
) -> None:
    """Reject other step counts: an extended run follows another schedule than a new one."""
    if stored is None:
        require_empty(directory)
    elif stored != record:
        steps = " and ".join(map(str, stored.steps.values()))
        raise OutputError(
            f"{directory} holds another comparison, of {stored.method} for {steps} steps. "
            "Repeat its command to resume it, or choose a new directory for `out`."
        )
