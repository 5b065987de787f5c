"""Grouping of frames by video, and into the clusters that a confidence interval resamples."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from surgsynth.core.types import Frame
from surgsynth.data.discovery import find_prepared_root
from surgsynth.io.file_index import get_natural_sort_key, normalize_name
from surgsynth.io.filenames import make_printable
from surgsynth.io.manifest import read_manifest
from surgsynth.io.splits import get_case_directories

UNNAMED_VIDEO = "(unnamed)"
MIN_VIDEO_CLUSTERS = 5
BLOCK_COUNT = 10
"""The approximate total over all videos. More blocks would be shorter, and so more correlated."""
_VIEW_DIRECTORIES = ("left", "right")

ClusterUnit = Literal["video", "block"]


class Clusters(NamedTuple):
    """A partition of frames into groups that are treated as independent."""

    unit: ClusterUnit
    frame_indices: list[list[int]]


def group_by_video(frames: Sequence[Frame]) -> dict[str, list[int]]:
    """Map the name of each video, in natural order, to its indices in `frames`, in time order.

    A video is the frame's case in the manifest of a prepared dataset, or else the outermost
    subdirectory that tells `frames` apart, or else its video file. All other frames form one video.
    The names derive from the user's paths, so reports must not contain them.
    """
    root = Path(os.path.commonpath([frame.path.parent for frame in frames]))
    find_root = cache(find_prepared_root)
    read_cases = cache(_read_cases)
    members = defaultdict(list)
    for index, frame in enumerate(frames):
        prepared_root = find_root(frame.path.parent)
        cases = read_cases(prepared_root) if prepared_root else {}
        name, entry_index = cases.get(frame.path.name) or (_infer_video_name(frame, root), 0)
        # The two views of a stereo pair must be adjacent.
        parts = [part for part in get_natural_sort_key(frame.path) if part not in _VIEW_DIRECTORIES]
        members[name].append((entry_index, parts, frame.time or 0, index))
    names = sorted(members, key=lambda name: get_natural_sort_key(Path(name)))
    return {name: [index for *_, index in sorted(members[name])] for name in names}


def create_clusters(frames: Sequence[Frame]) -> Clusters:
    """Return the videos if `MIN_VIDEO_CLUSTERS` have boxes, or else contiguous blocks of each."""
    videos = list(group_by_video(frames).values())
    labelled_count = sum(any(frames[index].boxes for index in video) for video in videos)
    if labelled_count >= MIN_VIDEO_CLUSTERS:
        return Clusters("video", videos)
    blocks = []
    for video in videos:
        block_count = min(len(video), max(1, round(BLOCK_COUNT * len(video) / len(frames))))
        blocks += [block.tolist() for block in np.array_split(video, block_count)]
    return Clusters("block", blocks)


def _read_cases(prepared_root: Path) -> dict[str, tuple[str, int]]:
    """Map each file name to its case and its entry's index. Entries are in time order."""
    manifest = read_manifest(prepared_root)
    return {
        Path(entry.file).name: (entry.case, index)
        for index, entry in enumerate(manifest.frames if manifest else ())
        if entry.file and entry.case
    }


def _infer_video_name(frame: Frame, root: Path) -> str:
    for name in get_case_directories(frame.path, root):
        if normalize_name(name) not in _VIEW_DIRECTORIES:
            return make_printable(name)
    if frame.time is not None:
        return make_printable(frame.path.name)
    # If all frames are in one subdirectory of the dataset, `root` is that subdirectory.
    return make_printable(root.name) if frame.category == root.name else UNNAMED_VIDEO
