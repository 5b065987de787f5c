"""The leakage check: no frame is scored that a detector trained on, or that a model labelled.

It works in two directions. A synthetic frame that derives from a held-out frame is not trained on,
and a held-out frame that duplicates a training frame is not scored. Only the second decodes test
frames. No warning names a file, since warnings reach reports.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from surgsynth.core.types import Dataset, Frame, Split
from surgsynth.data.dataset import open_dataset
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.labelled_frames import require_boxes, select_labelled_frames
from surgsynth.detection.duplicates import (
    Signature,
    find_duplicates,
    load_signatures,
    read_signatures,
)
from surgsynth.errors import DataError, SurgsynthError
from surgsynth.io.manifest import MANIFEST_FILE, read_manifest
from surgsynth.models.run_directory import RunDirectory, RunRecord
from surgsynth.models.spec import ModelHeader
from surgsynth.segmentation.library import LIBRARY_FILE
from surgsynth.utils.filesystem import PathLike

SIGNATURES_FILE = "unlabelled_signatures.npz"
"""The signatures of `augment`'s unlabelled sources, in the directory of its manifest."""


@dataclass(frozen=True)
class Exposure:
    """The frames that a detector trained on, directly or through synthetic frames."""

    digests: set[str] = field(default_factory=set)
    frames: list[Frame] = field(default_factory=list)
    """The frames whose images are available."""
    signatures: list[Signature] = field(default_factory=list)
    """The signatures of frames whose images are not available."""
    warnings: list[str] = field(default_factory=list)
    """Descriptions of what cannot be checked."""

    @classmethod
    def from_frames(cls, frames: Sequence[Frame]) -> "Exposure":
        return cls(set(compute_content_digests(frames)), list(frames))

    @classmethod
    def from_synthetic(cls, dataset: Dataset, frames: Sequence[Frame]) -> "Exposure":
        """Frames with an `origin` are identified by their sources' digests, others by image."""
        directory = find_manifest_directory(dataset)
        path = directory / SIGNATURES_FILE
        digests = set(compute_content_digests(frames)).union(*_get_source_digests(dataset, frames))
        if (directory / LIBRARY_FILE).is_file() and len(frames) == len(dataset.frames):
            digests |= _read_all_sources(dataset)  # new composites may show any of them
        return cls(
            digests,
            [frame for frame in frames if frame.origin is None],
            read_signatures(path) if path.is_file() else [],
        )

    def __or__(self, other: "Exposure") -> "Exposure":
        return Exposure(
            self.digests | other.digests,
            self.frames + other.frames,
            self.signatures + other.signatures,
            self.warnings + other.warnings,
        )


@dataclass(frozen=True)
class GroundTruth:
    """The frames of a split that may be scored, and the counts of those that may not."""

    split: Split
    frames: list[Frame]
    leaked_count: int
    model_labelled_count: int
    warnings: list[str]

    @property
    def has_boxes(self) -> bool:
        return any(frame.boxes for frame in self.frames)


def select_ground_truth(dataset: Dataset, split: Split, exposure: Exposure) -> GroundTruth:
    """Return the frames of `split` that a person labelled and that are not in `exposure`."""
    labelled_frames = select_labelled_frames(dataset.split(split))
    candidates = [frame for frame in labelled_frames if not frame.model_labelled]
    frames = _exclude_exposed(candidates, exposure)
    model_labelled_count = len(labelled_frames) - len(candidates)
    leaked_count = len(candidates) - len(frames)
    warnings = []
    if model_labelled_count:
        warnings.append(
            f"{model_labelled_count} of {len(labelled_frames)} {split} frames are model-labelled, "
            "and are not scored until a person corrects or confirms their labels."
        )
    if leaked_count:
        warnings.append(
            f"{leaked_count} of {len(labelled_frames)} {split} frames are copies of training "
            "frames, and are not scored."
        )
    return GroundTruth(
        split, frames, leaked_count, model_labelled_count, warnings + exposure.warnings
    )


def require_ground_truth(dataset: Dataset, split: Split, exposure: Exposure) -> GroundTruth:
    require_boxes(dataset, split)
    ground_truth = select_ground_truth(dataset, split, exposure)
    if not ground_truth.has_boxes:
        hint = (
            "Label frames that were not trained on, in a val or test split. "
            "To score training frames, give surgsynth evaluate detection `split='train'`."
        )
        hints = [hint] if ground_truth.leaked_count else []
        problem = f"{dataset.root} has no boxes left to score."
        raise DataError(" ".join([problem, *ground_truth.warnings, *hints]))
    return ground_truth


def select_synthetic_frames(real: Dataset, synthetic: Dataset) -> tuple[list[Frame], list[str]]:
    """Return the `synthetic` frames that derive from no held-out `real` frame, and warnings."""
    candidates = require_boxes(synthetic)
    training_digests, held_out = _partition_digests(real)
    sources = _get_source_digests(synthetic, candidates)
    frames = [
        frame
        for frame, digest, source_digests in zip(
            candidates, compute_content_digests(candidates), sources, strict=True
        )
        if digest not in held_out and source_digests.isdisjoint(held_out)
    ]
    unmarked_frames = [frame for frame in frames if frame.origin is None]
    validation = Exposure(frames=_list_views(real, "val"))
    copies = set(unmarked_frames) - set(_exclude_exposed(unmarked_frames, validation))
    frames = [frame for frame in frames if frame not in copies]

    all_sources = set[str]().union(*set(sources))
    if not any(frame.boxes for frame in frames):
        count = len(held_out & all_sources.union(compute_content_digests(candidates))) + len(copies)
        raise DataError(
            f"{synthetic.root} was made from {count} validation or test frames, so a measured "
            "gain would be invalid. Regenerate it from the training split alone."
        )
    warnings = []
    if leaked_count := len(candidates) - len(frames):
        warnings.append(
            f"{leaked_count} of {len(candidates)} synthetic frames were made from validation or "
            "test frames, and are not trained on."
        )
    if not all_sources:
        warnings.append(
            "The synthetic frames have no manifest, so their sources were not checked. If those "
            "include validation or test frames, a measured gain is invalid."
        )
    elif unknown_count := len(all_sources - training_digests - held_out):
        consequence = "If any is a re-saved validation or test frame, a measured gain is invalid."
        if (find_manifest_directory(synthetic) / SIGNATURES_FILE).is_file():
            consequence = "Scored frames are checked against those that were unlabelled."
        warnings.append(
            f"The synthetic frames derive from {unknown_count} files that are not in this "
            f"dataset. {consequence}"
        )
    return frames, warnings


def has_held_out_sources(real: Dataset, synthetic: Dataset) -> bool:
    """Whether the manifest of `synthetic` lists a validation or test frame of `real`."""
    _, held_out = _partition_digests(real)
    return not held_out.isdisjoint(_read_all_sources(synthetic))


def load_exposure(run: PathLike, header: ModelHeader, dataset: Dataset) -> Exposure:
    """Find a model's training frames by digest, in `dataset` and where its run recorded them."""
    record = _read_run_record(Path(run), header)
    missing_digests = set(header.training_digests)
    synthetic_digests = set(record.data.get("synthetic", []) if record else [])
    exposure = Exposure(missing_digests | synthetic_digests)
    datasets = [dataset]
    for path in record.sources if record else []:
        if Path(path) != dataset.root:
            with suppress(SurgsynthError):  # a dataset that has moved is reported below
                datasets.append(open_dataset(path))
    for source in datasets:
        views = _list_views(source, "train", "val", "test")
        by_digest = dict(zip(compute_content_digests(views), views, strict=True))
        real = [frame for digest, frame in by_digest.items() if digest in missing_digests]
        synthetic = [frame for digest, frame in by_digest.items() if digest in synthetic_digests]
        missing_digests -= by_digest.keys()
        exposure |= Exposure(frames=real)
        if synthetic:
            exposure |= Exposure.from_synthetic(source, synthetic)
    if missing_digests:
        warning = (
            f"{len(missing_digests)} of the model's training frames were not found, so only "
            "identical files were recognized as their copies. To check for re-saved ones, add "
            "the training frames to this dataset as its train split."
        )
        exposure |= Exposure(warnings=[warning])
    return exposure


def _partition_digests(dataset: Dataset) -> tuple[set[str], set[str]]:
    """Return the digests of the training frames, and those of the held-out frames."""
    training = set(compute_content_digests(_list_views(dataset, "train")))
    # A frame that is in two splits is trained on in any case, and is not scored.
    return training, set(compute_content_digests(_list_views(dataset, "val", "test"))) - training


def _read_all_sources(dataset: Dataset) -> set[str]:
    manifest = read_manifest(find_manifest_directory(dataset))
    return set(manifest.learnt_from if manifest else ())


def _exclude_exposed(frames: Sequence[Frame], exposure: Exposure) -> list[Frame]:
    digests = zip(frames, compute_content_digests(frames), strict=True)
    frames = [frame for frame, digest in digests if digest not in exposure.digests]
    if not frames or not (exposure.frames or exposure.signatures):
        return frames
    references = load_signatures(exposure.frames) + exposure.signatures
    duplicates = find_duplicates(load_signatures(frames), references)
    return [frame for frame, is_copy in zip(frames, duplicates, strict=True) if not is_copy]


def _get_source_digests(dataset: Dataset, frames: Sequence[Frame]) -> list[frozenset[str]]:
    """Return the digests of the real frames that each synthetic frame derives from."""
    manifest = read_manifest(find_manifest_directory(dataset))
    all_digests = frozenset(manifest.learnt_from if manifest else ())
    # Older manifests hold file names in `made_from`, which identify nothing here.
    by_name = {
        Path(entry.file).name: frozenset(entry.made_from)
        for entry in (manifest.frames if manifest else ())
        if entry.file and entry.made_from and all_digests.issuperset(entry.made_from)
    }
    return [by_name.get(frame.path.name, all_digests) for frame in frames]


def find_manifest_directory(dataset: Dataset) -> Path:
    """The user may have named the dataset's `images` directory."""
    return dataset.root if (dataset.root / MANIFEST_FILE).is_file() else dataset.root.parent


def _list_views(dataset: Dataset, *splits: Split) -> list[Frame]:
    return [view for frame in dataset.frames if frame.split in splits for view in frame.views]


def _read_run_record(model_path: Path, header: ModelHeader) -> RunRecord | None:
    """Return None for a model file outside its run directory."""
    path = RunDirectory(model_path if model_path.is_dir() else model_path.parent).record_path
    record = RunRecord.parse(path.read_bytes(), path) if path.is_file() else None
    return record if record and record.data.get("training") == header.training_digests else None
