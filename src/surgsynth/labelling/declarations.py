"""Edits of the files that all labels depend on: the class lists and `data.yaml`."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from surgsynth.io.annotations.class_lists import PLACEHOLDER_CLASS, read_class_list
from surgsynth.io.annotations.class_names import normalize_class_name
from surgsynth.io.annotations.data_yaml import read_data_yaml, set_yaml_value
from surgsynth.io.text import read_text
from surgsynth.labelling.layout import DatasetFiles

FileContents = dict[Path, str]


def merge_class_names(*name_lists: Iterable[str]) -> list[str]:
    """Concatenate `name_lists`, and keep the first spelling of each class."""
    spellings: dict[str, str] = {}
    for names in name_lists:
        for name in names:
            spellings.setdefault(normalize_class_name(name), name)
    return list(spellings.values())


def list_declared_classes(files: DatasetFiles, directories: Iterable[Path]) -> list[str]:
    """Return the names in every class list that applies to one of the label `directories`."""
    paths = dict.fromkeys(
        path for item in directories for path in files.class_lists.find_lists(item)
    )
    return merge_class_names(*(read_class_list(path).names_by_id.values() for path in paths))


def get_yolo_names(files: DatasetFiles, directory: Path, used_names: Collection[str]) -> list[str]:
    """Return the name of each class id in `directory`. Without a list, an id is its own name."""
    names = files.class_lists.get_class_list(directory).names_by_id
    if not list_declared_classes(files, [directory]) and PLACEHOLDER_CLASS not in used_names:
        names = {}  # a prepared dataset's placeholder, which no box depends on
    return _fill_gaps(names or {int(name): name for name in used_names if name.isdecimal()})


def extend_class_lists(
    files: DatasetFiles, directory: Path, old_names: Sequence[str], new_names: Sequence[str]
) -> FileContents:
    """Return the edits that append `new_names` to the lists of `directory`. No id changes."""
    names = [*old_names, *new_names]
    normalized_names = list(map(normalize_class_name, names))
    contents = {}
    for path in files.class_lists.find_lists(directory):
        listed_names = _fill_gaps(read_class_list(path).names_by_id)
        is_prefix = (
            list(map(normalize_class_name, listed_names)) == normalized_names[: len(listed_names)]
        )
        if is_prefix and len(listed_names) < len(names):
            contents[path] = _format_class_list(path, names)
    default_path = (
        files.root if directory.is_relative_to(files.root) else directory
    ) / "classes.txt"
    return contents or {default_path: _format_class_list(default_path, names)}


def declare_partly_labelled(files: DatasetFiles) -> FileContents:
    """Return the edit, if one is needed, that keeps frames without a file from reading as empty."""
    path = files.yaml_path
    if files.is_prepared or (path and read_data_yaml(path).fully_labelled is not None):
        return {}
    text = set_yaml_value(read_text(path) if path else "", "fully_labelled", False)
    return {path or files.root / "data.yaml": text}


def _format_class_list(path: Path, names: list[str]) -> str:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return "".join(f"{name}\n" for name in names)
    text = set_yaml_value(read_text(path), "names", names)
    return text if read_data_yaml(path).nc is None else set_yaml_value(text, "nc", len(names))


def _fill_gaps(names: dict[int, str]) -> list[str]:
    return [names.get(class_id, str(class_id)) for class_id in range(max(names, default=-1) + 1)]
