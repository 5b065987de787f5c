"""Selection of a directory's real frames: no masks, illustrations or outputs of surgsynth."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from surgsynth.errors import format_items
from surgsynth.io.annotations.formats import read_head
from surgsynth.io.annotations.matching import LABEL_DIRECTORIES
from surgsynth.io.file_index import FileIndex, normalize_name
from surgsynth.io.images import IMAGE_SUFFIXES, ImageHeader
from surgsynth.io.manifest import EXPORTS_DIRECTORY, SPLIT_GAP_DIRECTORY, read_manifest
from surgsynth.io.splits import IMAGE_DIRECTORIES
from surgsynth.utils.filesystem import is_output_directory

_MASK_DIRECTORIES = {
    *("mask", "masks", "scribbles", "segmentationclass", "segmentationobject"),
    *("ground_truth", "groundtruth", *LABEL_DIRECTORIES),
}
_MASK_WORD = re.compile(r"masks?|seg|segmentation|labels?|labelids|gt")
_IMAGE_WORDS = {"image", "img", "raw", "rgb", "frame"}


def has_prepare_report(directory: Path) -> bool:
    """The report identifies a prepared dataset that lost its manifest."""
    report = directory / "report.html"
    return report.is_file() and b"<title>prepared dataset" in read_head(report)


def find_prepared_root(directory: Path) -> Path | None:
    """Return the output of surgsynth that `directory` is, or whose `images` contain it."""
    parents = [path.parent for path in (directory, *directory.parents) if path.name == "images"]
    roots = [directory, *parents[:1]]
    return next(filter(_is_output, roots), None)


def find_images(file_index: FileIndex, is_prepared: bool) -> tuple[list[Path], set[Path]]:
    """Return the images and the excluded paths. Hides outputs in `file_index`."""
    excluded = hide_outputs(file_index)
    if is_prepared:
        file_index.hide_directory(file_index.root / EXPORTS_DIRECTORY)  # exports may be stale
        file_index.hide_directory(file_index.root / "images" / SPLIT_GAP_DIRECTORY)
        return file_index.list_files(file_index.root / "images", *IMAGE_SUFFIXES), excluded
    if _is_detection_output(file_index.root):
        file_index.hide_directory(file_index.root / "overlays")
    images, mask_directories = exclude_mask_directories(
        file_index.root, file_index.list_files(file_index.root, *IMAGE_SUFFIXES)
    )
    root_images = {image for image in images if image.parent == file_index.root}
    has_layout = any(file_index.find_path(file_index.root, name) for name in IMAGE_DIRECTORIES)
    if has_layout and 2 * len(root_images) < len(images):
        images = [image for image in images if image not in root_images]
        excluded |= root_images
    return images, excluded | mask_directories


def hide_outputs(file_index: FileIndex) -> set[Path]:
    """Hide and return the directories below the root that surgsynth wrote."""
    outputs = set()
    for directory in file_index.walk_directories(file_index.root):
        if directory != file_index.root and _is_output(directory):
            file_index.hide_directory(directory)
            outputs.add(directory)
    return outputs


def exclude_mask_directories(root: Path, files: Iterable[Path]) -> tuple[list[Path], set[Path]]:
    """Return the files outside mask directories, and the outermost of those directories."""

    @cache
    def find_mask_directory(directory: Path) -> Path | None:
        if directory == root:
            return None
        is_mask_directory = normalize_name(directory.name) in _MASK_DIRECTORIES
        return find_mask_directory(directory.parent) or (directory if is_mask_directory else None)

    directories = {path: find_mask_directory(path.parent) for path in files}
    selected = [path for path, directory in directories.items() if directory is None]
    return selected, set(filter(None, directories.values()))


def find_masks(images: Sequence[Path]) -> set[Path]:
    """Return the images named after another one in their directory, as `a_color_mask.png` is."""
    if not any(_MASK_WORD.search(image.name.lower()) for image in images):
        return set()
    words = {image: tuple(re.split(r"[-_. ]+", normalize_name(image.stem))) for image in images}
    names = {(image.parent, name) for image, name in words.items()}
    return {
        image
        for image, name in words.items()
        if any((image.parent, frame_name) in names for frame_name in _get_frame_names(name))
    }


def find_stray_outputs(root: Path, headers: Mapping[Path, ImageHeader]) -> set[Path]:
    """Return the synthetic images among real ones, except in an output that data.yaml lists."""

    @cache
    def is_in_output(directory: Path) -> bool:
        is_below_root = directory != root and directory.is_relative_to(root)
        return is_below_root and (_is_output(directory) or is_in_output(directory.parent))

    synthetic = {image for image, header in headers.items() if header.origin}
    if len(synthetic) == len(headers):
        return set()
    return {
        path for path in synthetic if path.is_relative_to(root) and not is_in_output(path.parent)
    }


def format_exclusions(root: Path, paths: Collection[Path]) -> list[str]:
    names = format_items(
        sorted(path.relative_to(root) if path.is_relative_to(root) else path for path in paths)
    )
    return [f"Excluded as masks, illustrations or earlier outputs: {names}."] if paths else []


def _is_output(directory: Path) -> bool:
    """A copy may lack the hidden marker, so the characteristic files count too."""
    return (
        is_output_directory(directory)
        or has_prepare_report(directory)
        or read_manifest(directory) is not None
        or (directory / "checkpoint.safetensors").exists()
        or _is_detection_output(directory)
    )


def _is_detection_output(directory: Path) -> bool:
    table = directory / "detections.csv"
    has_table = table.is_file() and read_head(table).startswith(b"file,time,class,confidence")
    return has_table and any((directory / name).is_dir() for name in ("coco", "voc", "overlays"))


def _get_frame_names(words: tuple[str, ...]) -> Iterable[tuple[str, ...]]:
    """Yield the names that the frame may have, if `words` is the name of its mask."""
    for index, word in enumerate(words):
        if _MASK_WORD.fullmatch(word):
            prefix = words[:index]
            suffix = words[index + 1 :]
            yield prefix + suffix
            yield from (prefix[:count] for count in range(1, index + 1))
            yield from ((*prefix, image_word, *suffix) for image_word in _IMAGE_WORDS)
