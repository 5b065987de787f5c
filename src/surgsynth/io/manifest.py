"""`manifest.json`, the per-frame metadata of a dataset that surgsynth wrote."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from surgsynth.core.types import Boxes, Frame, Split, SyntheticOrigin
from surgsynth.utils.documents import Document
from surgsynth.utils.filesystem import write_atomically

MANIFEST_FILE = "manifest.json"
EXPORTS_DIRECTORY = "exports"
SPLIT_GAP_DIRECTORY = "spare"
"""Holds the frames in the time gap between two splits, which belong to neither."""
UNLABELLED_DIRECTORY = "unlabelled"
"""Holds the unlabelled frames of a partly labelled dataset."""


class ManifestEntry(BaseModel):
    file: str | None
    """None if the frame was dropped."""
    synthetic: bool
    origin: SyntheticOrigin | None = None
    made_from: list[str] | None = None
    """The ids of the real frames whose pixels this synthetic frame contains."""
    model_labelled: bool | None = None
    """Whether a detector predicted any of the boxes of the `made_from` frames."""
    category: str | None = None
    source: str | None = None
    time: float | None = None
    eye: Literal["left", "right", "both"] | None = None
    window: tuple[int, int, int, int] | None = None
    """The crop of the upright source, as x, y, width and height in pixels."""
    case: str | None = None
    split: Split | None = None
    dropped: str | None = None
    ignored_boxes: Boxes = Field((), exclude_if=lambda boxes: not boxes)
    """The frame's ignored regions, which YOLO cannot represent."""


class Manifest(Document):
    format: str = "surgsynth-dataset"
    version: int = 2
    frames: list[ManifestEntry]
    learnt_from: list[str] = []
    """The content digests of the real frames from which the synthetic frames derive."""

    def apply_to_frames(self, frames: Sequence[Frame]) -> list[Frame]:
        """Add each entry's metadata to its frame. File names match even if the split changed."""
        entries = {_get_frame_key(Path(entry.file)): entry for entry in self.frames if entry.file}
        entries_by_name = {name: entry for (name, _), entry in entries.items()}

        def apply_entry(frame: Frame) -> Frame:
            entry = entries.get(_get_frame_key(frame.path)) or entries_by_name.get(frame.path.name)
            if not entry:
                return frame
            regions = frame.ignored_boxes or entry.ignored_boxes
            return replace(
                frame, origin=entry.origin, category=entry.category, ignored_boxes=regions
            )

        return list(map(apply_entry, frames))


def _get_frame_key(path: Path) -> tuple[str, bool]:
    """Distinguish the views of a stereo pair, which have the same file name."""
    return path.name, path.parent.name == "right"


def read_manifest(directory: Path) -> Manifest | None:
    """Return None if `directory` has no manifest, or another tool wrote it."""
    path = directory / MANIFEST_FILE
    if not path.is_file():
        return None
    content = path.read_bytes()
    return Manifest.parse(content, path) if b"surgsynth" in content or not content else None


def write_manifest(
    directory: Path, entries: list[ManifestEntry], training_digests: Sequence[str] = ()
) -> None:
    manifest = Manifest(frames=entries, learnt_from=list(training_digests))
    write_atomically(directory / MANIFEST_FILE, manifest.encode())
