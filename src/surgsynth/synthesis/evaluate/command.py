"""Evaluation of synthetic image sets against real frames."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor

from surgsynth.core.size import Size, resolve_input_size
from surgsynth.core.types import Dataset, Frame
from surgsynth.data.dataset import open_dataset
from surgsynth.errors import DataError
from surgsynth.io.splits import select_held_out_split
from surgsynth.metrics import nearest_neighbors, prdc
from surgsynth.metrics.feature_extractors import (
    INCEPTION_SHA256,
    Dinov2Extractor,
    FeatureExtractor,
    InceptionExtractor,
)
from surgsynth.metrics.jackknife import BLOCK_COUNT
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.evaluate.feature_cache import CachedFeatureExtractor
from surgsynth.synthesis.evaluate.memorization import MemorizationChecker
from surgsynth.synthesis.evaluate.provenance import read_provenance
from surgsynth.synthesis.evaluate.report import build_set_section, write_evaluation_report
from surgsynth.synthesis.evaluate.results import Distances, Features, ImageEvaluation, SyntheticSet
from surgsynth.utils.filesystem import PathLike, stage_directory
from surgsynth.utils.logging import get_logger
from surgsynth.utils.seeds import check_seed
from surgsynth.utils.sequences import ensure_list

logger = get_logger(__name__)

MIN_FRAME_COUNT = 2


def evaluate_images(
    real: PathLike,
    synthetic: PathLike | Sequence[PathLike],
    *,
    size: int | str | None = None,
    split: str | None = None,
    fid: bool = False,
    inception: PathLike | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
) -> ImageEvaluation:
    """Measure the distance of synthetic sets to real frames, and search them for near copies.

    Args:
        real: The real dataset.
        synthetic: One or more synthetic datasets or image directories.
        size: The size at which frames are compared, as the longer side or as "WIDTHxHEIGHT". It
            defaults to the size of the synthetic frames, or to the smallest set's.
        split: The reference split of `real`. It defaults to the test or else the validation split.
        fid: Whether to add FID and KID.
        inception: A file of Inception-2015 weights. It implies `fid`.
        out: A new or empty directory for `report.html`.
        seed: The seed of subsampling.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The metrics of each set, the real-versus-real baseline, and the near copies.

    Raises:
        DataError: A set is unreadable, has too few frames, or lacks `split`.
    """
    check_seed(seed)
    runtime = Runtime.create(device)
    dataset = open_dataset(real)
    logger.info(dataset.describe())
    reference_name, reference, baseline_frames = _select_reference(dataset, split)
    frames_by_path = {Path(path): open_dataset(path).frames for path in ensure_list(synthetic)}
    _check_min_count(len(frames_by_path), 1, "synthetic sets")
    for path, frames in frames_by_path.items():
        _check_min_count(len(frames), MIN_FRAME_COUNT, f"synthetic frames in {path}")
    min_real_count = MIN_FRAME_COUNT * (1 if baseline_frames else 2)
    _check_min_count(len(reference), min_real_count, f"real frames in {real}")
    median_sizes = [
        sorted(frame.size for frame in frames)[len(frames) // 2]
        for frames in frames_by_path.values()
    ]
    input_size = min(median_sizes) if size is None else resolve_input_size(size, median_sizes)

    with stage_directory(Path(out)) if out else nullcontext() as directory:
        extractors: list[FeatureExtractor] = []
        if fid or inception is not None:
            extractors.append(InceptionExtractor(runtime, inception))
        meter = _DistanceMeter([Dinov2Extractor(runtime), *extractors], input_size, reference, seed)
        floor = meter.measure_baseline(baseline_frames, min(map(len, frames_by_path.values())))
        checker = _create_memorization_checker(dataset, input_size)

        sets = []
        sections = []
        notes: list[str] = []
        real_pixel_files: list[Path] = []
        for index, (path, frames) in enumerate(frames_by_path.items(), 1):
            name = "Synthetic"
            if len(frames_by_path) > 1:
                name += f" {index}"
                logger.info(f"{name} is {path}.")
            provenance = read_provenance(frames)
            notes += provenance.format_warnings(name, len(frames))
            real_pixel_frames = provenance.real_pixel_frames
            real_pixel_files += dict.fromkeys(frame.path for frame in real_pixel_frames)
            distances, at_floor_n = meter.measure_set(frames, floor)
            search = checker.search(frames) if checker else None
            audit = checker.summarize(search) if checker and search else None
            sets.append(
                SyntheticSet(path, name, distances, at_floor_n, audit, len(real_pixel_frames))
            )
            if directory:
                sections.append(build_set_section(sets[-1], checker, search, real_pixel_frames))

        notes += _list_sample_size_warnings(min(floor.n, floor.n_reference), checker)
        if extractors and meter.extractors[-1].weights_digest != INCEPTION_SHA256:
            notes.append(
                "`inception` is not the published Inception-2015 file, so FID and KID may not be "
                "comparable with published values."
            )
        audits = [image_set.audit for image_set in sets if image_set.audit]
        evaluation = ImageEvaluation(
            size=input_size,
            reference=reference_name,
            synthetic=sets[0].distances,
            floor=floor,
            synthetic_at_floor_n=sets[0].at_floor_n,
            near_copies=[copy.file for audit in audits for copy in audit.near_copies],
            real_pixel_files=real_pixel_files,
            sets=sets,
            within_real=checker.training_statistics if checker else None,
            held_out=checker.held_out_result if checker else None,
            notes=notes,
        )
        if directory:
            frames_by_name = {item.name: frames_by_path[item.path] for item in sets}
            frames_by_name["Real"] = tuple(reference)
            write_evaluation_report(directory, evaluation, frames_by_name, checker, sections)
    return evaluation


class _DistanceMeter:
    """Measures frames against the reference. Call `measure_baseline` before `measure_set`."""

    def __init__(
        self, extractors: list[FeatureExtractor], size: Size, reference: Sequence[Frame], seed: int
    ) -> None:
        self.extractors = [CachedFeatureExtractor(extractor, size) for extractor in extractors]
        self._rng = torch.Generator().manual_seed(seed)
        self._reference = self._baseline_reference = self._extract_features(reference)

    def measure_baseline(self, frames: Sequence[Frame], max_count: int) -> Distances:
        """Measure other real `frames`. Without any, split the reference in two."""
        if frames:
            indices, _ = self._split_indices(max_count, len(frames))
            features = self._extract_features([frames[index] for index in indices])
        else:
            total = len(self._reference.dinov2)
            parts = self._split_indices(min(max_count, total // 2), total)
            features, self._baseline_reference = map(self._reference.select, parts)
        return Distances.from_features(features, self._baseline_reference)

    def measure_set(
        self, frames: Sequence[Frame], baseline: Distances
    ) -> tuple[Distances, Distances]:
        """Return the distances of all `frames`, and those at the sample sizes of `baseline`."""
        features = self._extract_features(frames)
        distances = Distances.from_features(features, self._reference)
        if (distances.n, distances.n_reference) == (baseline.n, baseline.n_reference):
            return distances, distances
        indices, _ = self._split_indices(baseline.n, distances.n)
        return distances, Distances.from_features(
            features.select(indices), self._baseline_reference
        )

    def _extract_features(self, frames: Sequence[Frame]) -> Features:
        return Features(*(extractor.extract_features(frames) for extractor in self.extractors))

    def _split_indices(self, count: int, total: int) -> tuple[Tensor, Tensor]:
        """Split at random, and sort both parts so that jackknife blocks are contiguous in time."""
        selected, remainder = torch.randperm(total, generator=self._rng).tensor_split([count])
        return selected.sort().values, remainder.sort().values


def _select_reference(real: Dataset, split: str | None) -> tuple[str, list[Frame], list[Frame]]:
    """Return the reference's name and frames, and other real frames for the baseline."""
    split = select_held_out_split(real, split)
    reference = real.require_split(split)
    others = real.split("train") if split != "train" else []
    name = "the real frames" if len(reference) == len(real.frames) else f"the {split} split"
    return name, reference, others if len(others) >= MIN_FRAME_COUNT else []


def _create_memorization_checker(real: Dataset, size: Size) -> MemorizationChecker | None:
    training = [view for frame in real.split("train") for view in frame.views]
    if len(training) <= nearest_neighbors.NEIGHBOR_COUNT:
        return None
    held_out = [frame for frame in real.frames if frame.split != "train"]
    return MemorizationChecker(training, held_out, size)


def _list_sample_size_warnings(frame_count: int, checker: MemorizationChecker | None) -> list[str]:
    warnings = []
    if frame_count <= prdc.NEIGHBOR_COUNT:
        min_count = prdc.NEIGHBOR_COUNT + 1
        warnings.append(f"Precision, recall, density and coverage need {min_count} frames per set.")
    if frame_count < BLOCK_COUNT:
        warnings.append(f"Margins need {BLOCK_COUNT} frames per set.")
    if not checker:
        min_count = nearest_neighbors.NEIGHBOR_COUNT + 1
        warnings.append(f"The copy check did not run: it needs {min_count} training frames.")
    elif not checker.held_out_result:
        warnings.append(
            "Without held-out frames, the near-copy threshold is calibrated on the training frames."
        )
    return warnings


def _check_min_count(count: int, min_count: int, description: str) -> None:
    if count < min_count:
        raise DataError(f"Too few {description}: {count}. The minimum is {min_count}.")
