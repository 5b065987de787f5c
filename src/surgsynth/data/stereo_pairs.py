"""Pairing of left and right image files by name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from surgsynth.core.types import Frame
from surgsynth.io.file_index import normalize_name

VIEW_NAMES = ("left", "right")
_VIEW_PATTERN = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")


def pair_by_name(left: Sequence[Frame], right: Sequence[Frame]) -> list[Frame]:
    """Return the left frames that match a right one, as `left_7.png` matches `right_7.jpg`."""
    unpaired = {_get_pair_key(frame): frame for frame in right}
    frames = [replace(frame, right=unpaired.pop(_get_pair_key(frame), None)) for frame in left]
    return [frame for frame in frames if frame.right]


def pair_directories(frames: Sequence[Frame]) -> tuple[list[Frame], list[str]]:
    """Pair sibling `left/` and `right/` directories if most names match. Also return warnings."""
    views_by_parent: dict[Path, dict[str, list[Frame]]] = defaultdict(lambda: defaultdict(list))
    for frame in frames:
        view_name = normalize_name(frame.path.parent.name)
        if view_name in VIEW_NAMES:
            views_by_parent[frame.path.parent.parent][view_name].append(frame)
    frames_by_path = {frame.path: frame for frame in frames}
    warnings = []
    for directory, views in views_by_parent.items():
        left, right = (views[name] for name in VIEW_NAMES)
        pairs = pair_by_name(left, right)
        if 2 * len(pairs) <= min(len(left), len(right)):
            continue
        for frame in (*left, *right):
            del frames_by_path[frame.path]
        frames_by_path |= {frame.path: frame for frame in pairs}
        if unpaired_count := len(left) + len(right) - 2 * len(pairs):
            warnings.append(f"{unpaired_count} images in {directory} are unpaired and are skipped.")
    return [frames_by_path[path] for path in sorted(frames_by_path)], warnings


def _get_pair_key(frame: Frame) -> str:
    return _VIEW_PATTERN.sub("", normalize_name(frame.path.stem))
