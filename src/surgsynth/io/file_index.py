"""A cached directory listing with case-insensitive lookup, and path name normalization."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from surgsynth.utils.filesystem import is_system_file


def normalize_name(name: str | Path) -> str:
    """Normalize case, Unicode form and separators. Labels from macOS and Windows rely on this."""
    return unicodedata.normalize("NFC", str(name)).replace("\\", "/").casefold()


def normalize_path(name: str) -> str:
    """Convert a path that a user typed to the form that `list_path_aliases` returns."""
    return PurePosixPath(normalize_name(name.strip())).as_posix().lstrip("/")


def list_subpaths(name: str) -> list[str]:
    """Return `["a/b/c", "b/c", "c"]` for `"a/b/c"`."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def list_path_aliases(path: Path) -> list[str]:
    """Return each normalized trailing subpath, longest first, with and without the extension."""
    extension = normalize_name(path.suffix)
    subpaths = list_subpaths(normalize_name(path).lstrip("/"))
    return [alias for subpath in subpaths for alias in (subpath, subpath.removesuffix(extension))]


def matches_path(path: Path, name: str) -> bool:
    return normalize_path(name) in list_path_aliases(path)


def get_natural_sort_key(path: Path) -> list[str]:
    """Return a key that sorts `2.png` before `10.png`."""
    return [
        re.sub(r"\d+", lambda digits: digits[0].zfill(20), normalize_name(part))
        for part in path.parts
    ]


def get_sort_key(path: Path) -> list[str]:
    """Return a key for the order of `sorted(paths)`, which is several times slower without it."""
    return os.path.normcase(path).split(os.sep)  # noqa: PTH206


class FileIndex:
    """Scans each directory once, omitting system files. A shallow index does not recurse."""

    def __init__(self, root: Path, is_shallow: bool = False) -> None:
        self.root = root
        self._is_shallow = is_shallow
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._directories: set[Path] = set()

    def hide_directory(self, directory: Path) -> None:
        """Treat `directory` as empty."""
        self._listings[directory] = {}

    def list_files(self, directory: Path, *suffixes: str) -> list[Path]:
        """Return the sorted files below `directory`, filtered by `suffixes` if there are any."""
        files = [
            path
            for subdirectory in self.walk_directories(directory)
            for path in self.list_entries(subdirectory)
            if (not suffixes or path.name.lower().endswith(suffixes))
            and path not in self._directories
        ]
        return sorted(files, key=get_sort_key)

    def walk_directories(self, root: Path) -> Iterator[Path]:
        """Yield `root` and its subdirectories. The caller can hide one to prune the traversal."""
        stack = [root]
        visited = set()
        while stack:
            directory = stack.pop()
            target = directory.resolve()
            if target in visited:  # Symbolic links can form a cycle.
                continue
            visited.add(target)
            yield directory
            if not self._is_shallow:
                stack += sorted(self._directories.intersection(self.list_entries(directory)))

    def get_entries_named(self, directory: Path, normalized_name: str) -> list[Path]:
        return self._get_listing(directory).get(normalized_name, [])

    def list_entries(self, directory: Path) -> list[Path]:
        return [path for paths in self._get_listing(directory).values() for path in paths]

    def find_path(self, directory: Path, relative_path: str | Path) -> Path | None:
        """Resolve `directory / relative_path` case-insensitively. None if it does not exist."""
        path = directory
        for part in Path(str(relative_path).replace("\\", "/")).parts:
            if part == ".." or Path(part).is_absolute():
                path = Path(os.path.normpath(path / part))
            elif matches := self.get_entries_named(path, normalize_name(part)):
                path = path / part if path / part in matches else matches[0]
            elif os.path.lexists(path / part):  # It is hidden, or its parent cannot be listed.
                path = path / part
            else:
                return None
        return path

    def _get_listing(self, directory: Path) -> dict[str, list[Path]]:
        """Return the entries of `directory`, keyed by normalized name."""
        if directory not in self._listings:
            listing = self._listings[directory] = defaultdict(list)
            # An unreadable directory raises below `root`, and counts as empty elsewhere.
            is_below_root = directory.is_relative_to(self.root)
            if directory.is_dir() and (is_below_root or os.access(directory, os.R_OK)):
                for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
                    if not is_system_file(entry.name):
                        path = directory / entry.name
                        listing[normalize_name(entry.name)].append(path)
                        if path.is_dir() if entry.is_symlink() else entry.is_dir():
                            self._directories.add(path)
        return self._listings[directory]
