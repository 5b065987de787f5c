"""Selection of unlabelled frames that a dataset neither labels nor holds out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from surgsynth.core.types import Dataset, Frame, ImageArray
from surgsynth.data.dataset import open_dataset
from surgsynth.data.deduplication import compute_thumbnail_signature, find_matches
from surgsynth.data.digests import compute_content_digests
from surgsynth.detection.evaluate import load_images
from surgsynth.errors import DataError
from surgsynth.io.manifest import read_manifest
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.sequences import subsample_evenly

MAX_FRAMES = 2000


def open_unlabelled(path: PathLike, dataset: Dataset) -> tuple[list[Frame], list[str]]:
    """Return the frames at `path` that `dataset` neither labels nor holds out, and warnings.

    Test frames are recognized by digest and by the dataset's manifest, and are never decoded.
    Evaluation excludes any other copy of one, as a copy of a training frame.
    """
    known_views = [
        view
        for frame in dataset.frames
        for view in frame.views
        if frame.split != "train" or view.boxes is not None
    ]
    known_paths = {view.path for view in known_views}
    known_digests = set(compute_content_digests(known_views))
    views = [view for frame in open_dataset(path).split("train") for view in frame.views]
    frames = subsample_evenly([view for view in views if view.path not in known_paths], MAX_FRAMES)
    digests = zip(frames, compute_content_digests(frames), strict=True)
    candidates = [frame for frame, digest in digests if digest not in known_digests]
    candidates = _exclude_held_out_sources(candidates, dataset)
    references = [view for view in known_views if view.split != "test"]
    matches = find_matches(_load_thumbnails(candidates), _load_thumbnails(references))
    new_frames = [
        replace(frame, boxes=None, ignored_boxes=())
        for frame, match in zip(candidates, matches, strict=True)
        if match is None
    ]
    if not new_frames:
        raise DataError(f"`unlabelled` ({path}) has no frames beyond those of {dataset.root}.")
    duplicate_count = len(frames) - len(new_frames)
    warning = f"{duplicate_count} unlabelled frames duplicate the dataset's, and are excluded."
    return new_frames, [warning] if duplicate_count else []


def _exclude_held_out_sources(frames: Sequence[Frame], dataset: Dataset) -> list[Frame]:
    """Exclude each video frame whose nearest prepared frame of that video is held out."""
    manifest = read_manifest(dataset.root)
    splits = {view.path.name: frame.split for frame in dataset.frames for view in frame.views}
    timelines = defaultdict(list)
    for entry in manifest.frames if manifest else ():
        if entry.file and entry.source and entry.time is not None:
            is_training = splits.get(Path(entry.file).name) == "train"
            timelines[Path(entry.source).name].append((entry.time, is_training))

    def is_usable(frame: Frame) -> bool:
        distances = (
            (abs(time - (frame.time or 0)), is_training)
            for time, is_training in timelines[frame.path.name]
        )
        return min(distances, default=(0, True))[1]

    return list(filter(is_usable, frames))


def _load_thumbnails(frames: Sequence[Frame]) -> list[ImageArray]:
    return list(map(compute_thumbnail_signature, load_images(frames, "Matching")))
