"""The class lists that map the ids in YOLO files to class names."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from surgsynth.io.annotations.annotation import DatasetLabelsError
from surgsynth.io.annotations.class_names import normalize_class_name
from surgsynth.io.annotations.data_yaml import DataYaml, find_data_yaml, read_data_yaml
from surgsynth.io.file_index import FileIndex
from surgsynth.io.text import read_lines

CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
PLACEHOLDER_CLASS = "tool"
"""The name of class 0 in a prepared dataset that has no class list."""

_LABELIMG_DEFAULTS = ["dog", "person", "cat", "tv", "car", "meatballs"]
_LABELIMG_ADVICE = "Start LabelImg with the dataset's class list: see docs/labelling.md."


class ClassLists:
    """Finds the nearest class list of each label directory, and checks it against outer lists."""

    def __init__(
        self,
        file_index: FileIndex,
        yaml_path: Path | None = None,
        default_names: Sequence[str] = (),
        prepared_root: Path | None = None,
    ) -> None:
        self.notes: list[str] = []
        self._file_index = file_index
        self._yaml_path = yaml_path
        self._default_names = [PLACEHOLDER_CLASS] if prepared_root else list(default_names)
        self._prepared_root = prepared_root
        self._lists_by_directory: dict[Path, DataYaml] = {}

    def get_class_list(self, directory: Path) -> DataYaml:
        """Return the class names and keypoint shape for the YOLO files in `directory`."""
        if directory not in self._lists_by_directory:
            self._lists_by_directory[directory] = self._select_list(directory)
        return self._lists_by_directory[directory]

    def get_declared_classes(self) -> list[str]:
        """Return the names of the lists used so far, each in its own order."""
        lists = (class_list.names_by_id for class_list in self._lists_by_directory.values())
        return [names[class_id] for names in lists for class_id in sorted(names)]

    def _select_list(self, directory: Path) -> DataYaml:
        documents = {path: read_class_list(path) for path in self.find_lists(directory)}
        kpt_shape = next((item.kpt_shape for item in documents.values() if item.kpt_shape), None)
        ignored_lists = [{}, {0: PLACEHOLDER_CLASS}] if self._prepared_root else [{}]
        lists = {
            path: document.names_by_id
            for path, document in documents.items()
            if document.names_by_id not in ignored_lists
        }
        if not lists:
            return DataYaml(names=self._default_names, kpt_shape=kpt_shape)
        path, *outer_paths = lists
        # CVAT writes `obj.names` together with the files in `obj_*_data`, so it is never stale.
        export_lists = [list_path for list_path in lists if list_path.name == "obj.names"]
        if export_lists and is_cvat_directory(directory):
            path = export_lists[0]
            outer_paths = []
        for outer_path in outer_paths:
            _require_agreement(path, lists[path], outer_path, lists[outer_path])
        if not outer_paths:
            self._check_labelimg_defaults(path, list(lists[path].values()))
        return DataYaml(names=lists[path], kpt_shape=kpt_shape)

    def _check_labelimg_defaults(self, path: Path, names: list[str]) -> None:
        if names[: len(_LABELIMG_DEFAULTS)] != _LABELIMG_DEFAULTS:
            return
        message = (
            f"{path} starts with LabelImg's example classes (dog, person, cat). LabelImg reassigns "
            "the other class ids at each start, so boxes from an earlier session may have the "
            f"wrong class. {_LABELIMG_ADVICE}"
        )
        if self._prepared_root and path.parent != self._prepared_root:
            raise DatasetLabelsError(
                f"{message} If the classes are correct, copy the file to {self._prepared_root}."
            )
        self.notes.append(message)

    def find_lists(self, label_directory: Path) -> Iterator[Path]:
        """Yield the class lists from `label_directory` up to the dataset's root, nearest first."""
        root = self._prepared_root or self._file_index.root
        has_list = False
        for directory in [label_directory, *label_directory.parents]:
            is_yaml_directory = self._yaml_path and directory == self._yaml_path.parent
            yaml_path = self._yaml_path if is_yaml_directory else None
            yaml_path = yaml_path or find_data_yaml(self._file_index, directory)
            lists = [self._file_index.find_path(directory, name) for name in CLASS_LIST_NAMES]
            for path in filter(None, [yaml_path, *lists]):
                has_list = True
                yield path
            if is_yaml_directory:
                return
            # Above the root, search only as far as the dataset that the root is a part of.
            is_inside = directory.parent.is_relative_to(root)
            if not is_inside and (has_list or not _is_dataset_subdirectory(directory)):
                break
        if self._yaml_path:
            yield self._yaml_path


def is_cvat_directory(directory: Path) -> bool:
    return any(re.fullmatch("obj_.*_data", part) for part in directory.parts)


def read_class_list(path: Path) -> DataYaml:
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    return read_data_yaml(path) if is_yaml else DataYaml(names=read_lines(path))


def _require_agreement(
    path: Path, names: dict[int, str], outer_path: Path, outer_names: dict[int, str]
) -> None:
    for class_id in sorted(names.keys() & outer_names.keys()):
        name = names[class_id]
        outer_name = outer_names[class_id]
        if normalize_class_name(name) != normalize_class_name(outer_name):
            raise DatasetLabelsError(
                f"Class {class_id} is {name!r} in {path}, but {outer_name!r} in {outer_path}. "
                f"Check the boxes, then correct or delete the wrong list. {_LABELIMG_ADVICE}"
            )


def _is_dataset_subdirectory(directory: Path) -> bool:
    pattern = r"labels|train|val|valid|test|obj_.*_data"
    return any(re.fullmatch(pattern, part.lower()) for part in directory.parts[-3:])
