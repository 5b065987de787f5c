"""Short, unique names for sources and frames, derived from their paths."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from surgsynth.io.file_index import normalize_name

MAX_STEM_BYTES = 200


def get_source_names(roots: Mapping[Path, Path]) -> dict[Path, str]:
    """Name each path relative to its root, adding parent directories until the name is unique."""
    depths = {path: max(1, len(path.parts) - len(root.parts)) for path, root in roots.items()}
    return _get_unique_suffixes(depths)


def get_frame_stems(frames: Sequence[tuple[Path, float | None]]) -> list[str]:
    """Return a unique file stem for each source path and time in seconds (None for an image)."""
    names = _get_unique_suffixes({_remove_extension(source): 1 for source, _ in frames})
    namer = FileNamer()
    stems = []
    for source, time in frames:
        name = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", names[_remove_extension(source)])
        name = name.encode()[-MAX_STEM_BYTES:].decode(errors="ignore").lstrip(".")
        stems.append(namer.allocate_stem(name, time))
    return stems


class FileNamer:
    """Allocates unique stems, because `a.jpg` and `a.png` would have the same label file."""

    def __init__(self) -> None:
        self._allocated_stems: set[str] = set()

    def allocate_stem(self, name: str, time: float | None = None) -> str:
        """Append `time` in milliseconds, and a counter if the stem is already allocated."""
        name += "" if time is None else f"_{round(1000 * time):08d}"
        stem = name
        counter = 1
        while normalize_name(stem) in self._allocated_stems:
            counter += 1
            stem = f"{name}-{counter}"
        self._allocated_stems.add(normalize_name(stem))
        return stem

    def allocate_source_stem(self, source: str) -> str:
        return self.allocate_stem(_remove_extension(Path(source)).as_posix())


def make_printable(name: str) -> str:
    """Replace the surrogate escapes of a file name that is not UTF-8, which JSON cannot encode."""
    return os.fsencode(name).decode(errors="replace")


def _get_unique_suffixes(depths: dict[Path, int]) -> dict[Path, str]:
    """Join the last `depths[path]` components of each path, or more where names collide."""
    while True:
        names = {path: "/".join(path.parts[-depth:]) for path, depth in depths.items()}
        counts = Counter(names.values())
        colliding_paths = [path for path, name in names.items() if counts[name] > 1]
        if not colliding_paths:
            return {path: make_printable(name) for path, name in names.items()}
        depths = depths | {path: depths[path] + 1 for path in colliding_paths}


def _remove_extension(path: Path) -> Path:
    """Keep a numeric suffix, which is the last component of a DICOM UID."""
    return path if path.suffix[1:].isdigit() else path.with_suffix("")
