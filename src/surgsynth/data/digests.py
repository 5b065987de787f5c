"""Content digests, which identify a run's training data even after it has moved."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from surgsynth.core.types import Frame
from surgsynth.utils.progress import track_progress


def compute_content_digests(frames: Sequence[Frame]) -> list[str]:
    """Return the digest of each frame's file, followed by `@time` for a video frame."""
    get_digest = cache(compute_file_digest)
    return [
        get_digest(frame.path) + ("" if frame.time is None else f"@{frame.time}")
        for frame in track_progress(frames, "Hashing")
    ]


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def compute_label_digests(frames: Sequence[Frame]) -> list[str]:
    """Runs store these digests, so the `repr` of `Box` must not change."""
    return [hashlib.sha256(repr(frame.boxes).encode()).hexdigest()[:16] for frame in frames]
