"""The label file that stores each frame's edits, and the frames that must not be edited."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from surgsynth.core.types import Dataset, Frame
from surgsynth.data import discovery
from surgsynth.io.annotations.annotation import Annotation
from surgsynth.io.annotations.class_lists import CLASS_LIST_NAMES, ClassLists
from surgsynth.io.annotations.data_yaml import find_data_yaml
from surgsynth.io.annotations.index import LabelIndex
from surgsynth.io.annotations.matching import find_label_directories
from surgsynth.io.file_index import FileIndex, normalize_name
from surgsynth.io.splits import IMAGE_DIRECTORIES

YOLO_SUFFIX = ".txt"


class LabelFile(NamedTuple):
    """A YOLO or Pascal VOC file for one frame. It may not exist yet."""

    path: Path
    is_implicitly_empty: bool
    """Whether the frame is empty by a format's convention, which no file states."""
    is_empty_ambiguous: bool
    """Whether a YOLO file of zero bytes would read as unlabelled or as model-labelled."""
    read_only_reason: str | None

    @property
    def is_yolo(self) -> bool:
        return self.path.suffix.lower() == YOLO_SUFFIX


class DatasetFiles:
    """A snapshot of the files of the dataset at `path`, a directory or its YAML file."""

    def __init__(self, path: Path) -> None:
        self.root = path if path.is_dir() else path.parent
        self.file_index = FileIndex(self.root)
        self.yaml_path = find_data_yaml(self.file_index, path) if path.is_dir() else path
        prepared_root = discovery.find_prepared_root(self.root)
        self.is_prepared = prepared_root is not None
        self.class_lists = ClassLists(self.file_index, self.yaml_path, prepared_root=prepared_root)


def list_views(dataset: Dataset) -> list[Frame]:
    return [view for frame in dataset for view in frame.views]


def assign_label_files(files: DatasetFiles, frames: Sequence[Frame]) -> list[LabelFile]:
    """Return each frame's existing file, or a new one in the format and directory of its peers."""
    images, _ = discovery.find_images(files.file_index, files.is_prepared)
    images = sorted({*images, *(frame.path for frame in frames)})
    label_index = LabelIndex(files.file_index, images, files.class_lists, files.is_prepared)
    annotations = {frame.path: label_index.get_annotations(frame.path) for frame in frames}
    existing_paths = {
        image: max(editable, key=_is_persons_statement).path
        for image, items in annotations.items()
        if (editable := [item for item in items if item.is_editable])
    }
    suffix_counts = Counter(path.suffix.lower() for path in existing_paths.values())
    default_suffix = max(suffix_counts, key=suffix_counts.__getitem__, default=YOLO_SUFFIX)
    peer_paths = {image.parent: path for image, path in existing_paths.items()}
    directories = {
        directory: _choose_directory(files, directory, peer_paths.get(directory))
        for directory in {frame.path.parent for frame in frames}
    }
    paths = [
        existing_paths.get(image) or directories[image.parent] / (image.stem + default_suffix)
        for image in annotations
    ]

    path_counts = Counter(map(normalize_name, paths))
    model_directories = {
        item.path.parent for items in annotations.values() for item in items if item.model_labelled
    }
    label_files = []
    for frame, path in zip(frames, paths, strict=True):
        items = annotations[frame.path]
        is_shared = path_counts[normalize_name(path)] > 1
        label_file = LabelFile(
            path,
            is_implicitly_empty=frame.boxes == () and not any(map(_is_statement, items)),
            is_empty_ambiguous=(
                path.parent in model_directories or label_index.is_bulk_export(path.parent)
            ),
            read_only_reason=_find_read_only_reason(path, items, is_shared),
        )
        label_files.append(label_file)
    return label_files


def _choose_directory(files: DatasetFiles, image_directory: Path, peer_path: Path | None) -> Path:
    """Return a directory whose files `open_dataset` matches to `image_directory` alone."""
    exclusive_directories, _ = find_label_directories(files.file_index, image_directory)
    if peer_path and peer_path.parent in exclusive_directories:
        return peer_path.parent
    for ancestor in (image_directory, *image_directory.parents):
        if normalize_name(ancestor.name) in IMAGE_DIRECTORIES and files.root in ancestor.parents:
            labels = files.file_index.find_path(ancestor.parent, "labels")
            return (labels or ancestor.with_name("labels")) / image_directory.relative_to(ancestor)
    return image_directory


def _find_read_only_reason(
    path: Path, annotations: Sequence[Annotation], is_shared: bool
) -> str | None:
    """Return why writing `path` would destroy or contradict other content, if it would."""
    for annotation in annotations:
        if annotation.path == path and not annotation.is_editable:
            return f"{path.name} holds shapes other than boxes."
        if annotation.path != path and _is_persons_statement(annotation):
            return f"Its labels are in {annotation.path.name}, which another tool wrote."
    if is_shared:
        return f"Another image would also use {path.name}. Rename one of the images."
    is_foreign = path.exists() and all(annotation.path != path for annotation in annotations)
    if is_foreign or path.name.lower() in CLASS_LIST_NAMES:
        return f"The name {path.name} belongs to another file. Rename the image."
    return None


def _is_statement(annotation: Annotation) -> bool:
    return bool(annotation.labels) or annotation.is_explicit


def _is_persons_statement(annotation: Annotation) -> bool:
    return _is_statement(annotation) and not annotation.model_labelled
