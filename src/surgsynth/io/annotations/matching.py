"""Matching of label files, and of the names inside them, to a dataset's images."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from operator import eq
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from surgsynth.core.types import Split
from surgsynth.io.file_index import FileIndex, normalize_name
from surgsynth.io.images import IMAGE_SUFFIXES
from surgsynth.io.splits import IMAGE_DIRECTORIES, find_split_in_path

LABEL_DIRECTORIES = ("labels", "annotations")

_SIDECAR_SUFFIXES = (".txt", ".xml", ".json")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
"""Label Studio prepends this to the name of each file."""


class Match(NamedTuple):
    images: list[Path]
    """The best candidates. More than one means that the name is ambiguous."""
    score: tuple[int, ...] = ()


def find_sidecars(file_index: FileIndex, images: Sequence[Path]) -> dict[Path, list[Path]]:
    """Return each image's files that have its stem and lie in a conventional label directory."""
    sidecars = {}
    directories: dict[Path, tuple[list[Path], list[Path]]] = {}
    for image in images:
        parent = image.parent
        if parent not in directories:
            directories[parent] = find_label_directories(file_index, parent)
        names = [normalize_name(image.stem) + suffix for suffix in _SIDECAR_SUFFIXES]
        for group in directories[parent]:
            paths = []
            for directory, name in product(group, names):
                paths += file_index.get_entries_named(directory, name)
            if paths:
                exact_paths = [path for path in paths if path.stem == image.stem]
                sidecars[image] = exact_paths or paths
                break
    return sidecars


class ImageMatcher:
    """Resolves a file name, a stem, or a path from another machine. Splits may reuse names."""

    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self._root = root
        self._images = images

    def match_name(self, name: str, label_path: Path, split: Split | None) -> Match:
        *directories, file_name = normalize_name(name.strip()).split("/")
        scope = label_path.parent
        if normalize_name(scope.name) in LABEL_DIRECTORIES:
            scope = scope.parent
        stem = _remove_image_suffix(file_name)
        keys = [file_name, stem, UPLOAD_PREFIX.sub("", stem)]
        keys.append(normalize_name(unquote(keys[-1])))
        key = next((key for key in keys if key in self._images_by_name), None)
        if key is None:
            return Match([])

        def compute_score(image: Path) -> tuple[int, ...]:
            image_directories = normalize_name(image.parent).split("/")
            common_count = sum(map(eq, reversed(image_directories), reversed(directories)))
            is_in_split = split is not None and find_split_in_path(image, self._root) == split
            is_exact = normalize_name(image.stem) == stem
            is_in_scope = image.is_relative_to(scope)
            return is_in_scope, is_in_split, common_count, is_exact, -keys.index(key)

        scores = {image: compute_score(image) for image in self._images_by_name[key]}
        best_score = max(scores.values())
        if not best_score[0] and scope in self._image_directories:
            return Match([])  # The file describes its own directory, which lacks this image.
        return Match([image for image in scores if scores[image] == best_score], best_score)

    @cached_property
    def _images_by_name(self) -> dict[str, list[Path]]:
        images = defaultdict(list)
        for image in self._images:
            stem = normalize_name(image.stem)
            for key in {normalize_name(image.name), stem, UPLOAD_PREFIX.sub("", stem)}:
                images[key].append(image)
        return dict(images)

    @cached_property
    def _image_directories(self) -> set[Path]:
        parents = {image.parent for image in self._images}
        return parents.union(*(parent.parents for parent in parents))


def _remove_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name


def find_label_directories(file_index: FileIndex, directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the label directories exclusive to `directory`, then those common to its siblings.

    `a/images/b` has its labels in `a/labels/b`, beside the images, or directly below them.
    """
    exclusive = []
    for ancestor in (directory, *directory.parents):
        if normalize_name(ancestor.name) in IMAGE_DIRECTORIES:
            subpath = directory.relative_to(ancestor)
            exclusive = [
                file_index.find_path(ancestor.parent, name / subpath) for name in LABEL_DIRECTORIES
            ]
            break
    exclusive.append(directory)
    common = []
    for name in LABEL_DIRECTORIES:
        exclusive.append(file_index.find_path(directory, name))
        sibling = (
            None if directory == file_index.root else file_index.find_path(directory.parent, name)
        )
        mirrored = file_index.find_path(sibling, directory.name) if sibling else None
        if mirrored:
            exclusive.append(mirrored)
        elif sibling:
            common.append(sibling)
    return list(dict.fromkeys(filter(None, exclusive))), common
