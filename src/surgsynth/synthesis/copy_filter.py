"""The near-copy check of `generate`: locating every training frame, and building the finder."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from surgsynth.core.types import Frame
from surgsynth.data.burned_in.masking import load_masked_frames
from surgsynth.data.dataset import open_dataset
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.frame_loader import load_frames
from surgsynth.errors import DataError, SurgsynthError, format_items
from surgsynth.io.images import read_image
from surgsynth.io.png import encode_png
from surgsynth.metrics.near_duplicates import (
    MAX_CALIBRATION_FRAMES,
    CopyFinder,
    Descriptors,
    compute_descriptors,
)
from surgsynth.models.run_directory import RunDirectory
from surgsynth.models.spec import ModelHeader
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.progress import track_progress
from surgsynth.utils.sequences import subsample_evenly

_KEEP_COPIES_HINT = "`keep_copies=True` skips the check, so samples may reproduce training frames."


class ReferenceFrames(NamedTuple):
    training: list[Frame]
    validation: list[Frame]
    """They calibrate the near-copy threshold. Test frames never do."""


def find_reference_frames(
    run: PathLike, header: ModelHeader, real: Sequence[PathLike]
) -> ReferenceFrames:
    """Find every frame in `header.training_digests`, in `real` and then in the run's sources."""
    expected_digests = set(header.training_digests)
    if not expected_digests:
        raise DataError(
            f"Cannot check for near copies: {run} does not record its training frames. "
            + _KEEP_COPIES_HINT
        )
    training: dict[str, Frame] = {}
    validation: list[Frame] = []
    source_errors = []
    paths = list(dict.fromkeys(map(Path, [*real, *RunDirectory(run).read_source_paths()])))
    for path in paths:
        try:
            views = [view for frame in open_dataset(path).frames for view in frame.views]
        except SurgsynthError as error:
            if path in map(Path, real):
                raise
            source_errors.append(str(error))
            continue
        if matches := _match_frames(views, expected_digests - training.keys()):
            training |= matches
            validation += [view for view in views if view.split == "val"]
        if len(training) == len(expected_digests):
            training_frames = set(training.values())
            held_out = [view for view in validation if view not in training_frames]
            return ReferenceFrames(list(training.values()), held_out)
    raise DataError(_format_missing_frames(header, len(training), paths, source_errors))


def create_copy_finder(references: ReferenceFrames, header: ModelHeader) -> CopyFinder:
    """Load the references as training did: at the model's size, and with the same text masks."""
    calibration_frames = subsample_evenly(references.validation, MAX_CALIBRATION_FRAMES)
    return CopyFinder(
        _compute_descriptors(references.training, header),
        _compute_descriptors(calibration_frames, header),
    )


def _match_frames(frames: Sequence[Frame], digests: set[str]) -> dict[str, Frame]:
    """Return the frames with those digests, trying the cheapest comparison first."""
    non_test_frames = [frame for frame in frames if frame.split != "test"]
    test_frames = [frame for frame in frames if frame.split == "test"]
    images = [frame for frame in non_test_frames if frame.time is None]
    matches: dict[str, Frame] = {}
    for candidates, compute_digests in (
        (non_test_frames, compute_content_digests),
        (test_frames, compute_content_digests),  # a training frame may have been moved there since
        (images, _compute_reencoded_digests),
    ):
        if len(matches) < len(digests):
            matched_frames = set(matches.values())
            unmatched = [frame for frame in candidates if frame not in matched_frames]
            for digest, frame in zip(compute_digests(unmatched), unmatched, strict=True):
                if digest in digests:
                    matches.setdefault(digest, frame)
    return matches


def _compute_reencoded_digests(frames: Sequence[Frame]) -> list[str]:
    """Return the digests of the images as `prepare` encodes them, to match lossless re-saves."""

    def compute_digest(frame: Frame) -> str:
        return hashlib.sha256(encode_png(read_image(frame.path))).hexdigest()[:16]

    digests = map_with_prefetch(compute_digest, frames)
    return list(track_progress(digests, "Matching real frames", len(frames)))


def _compute_descriptors(frames: Sequence[Frame], header: ModelHeader) -> Iterator[Descriptors]:
    load = load_masked_frames if header.text_masked else load_frames
    images = track_progress(load(frames, header.spec.size), "Reading real frames", len(frames))
    return map(compute_descriptors, images)


def _format_missing_frames(
    header: ModelHeader, match_count: int, paths: Sequence[Path], source_errors: Sequence[str]
) -> str:
    total_count = len(set(header.training_digests))
    location = f"in {format_items(paths)}" if paths else "because the model file has no run.json"
    sentences = [
        f"Cannot check for near copies: {total_count - match_count} of the {total_count} "
        f"training frames were not found {location}.",
        *source_errors,
        "Pass the original, unedited training data as `real`.",
    ]
    if header.spec.parent:
        sentences.append("Include in `real` the data of each run that it was fine-tuned from.")
    return " ".join([*sentences, _KEEP_COPIES_HINT])
