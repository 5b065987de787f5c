"""The schema and lookup of a dataset's `data.yaml`."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict

from surgsynth.core.types import Split
from surgsynth.errors import DataError, format_error
from surgsynth.io.file_index import FileIndex
from surgsynth.io.text import read_text

TRAINER_LISTS = {"train": "trainer_train.txt", "val": "trainer_val.txt"}
"""Image lists that divide a dataset without a validation split, for other trainers only."""

_NAMES_KEY = re.compile(r"^names *:", re.MULTILINE | re.IGNORECASE)


class DataYaml(BaseModel):
    """Ultralytics' dataset description, extended with `fully_labelled` and `confirmed`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: str | None = None
    train: str | list[str] | None = None
    val: str | list[str] | None = None
    test: str | list[str] | None = None
    names: list[str] | dict[int, str] = []
    nc: Any = None
    """The class count, which Ultralytics checks against `names`."""
    kpt_shape: list[int] | None = None
    fully_labelled: bool | list[Split] | None = None
    """The splits in which a frame without boxes is empty. None selects the format's convention."""
    confirmed: bool | list[Split] = False
    """The splits whose model labels a person has checked."""

    @property
    def names_by_id(self) -> dict[int, str]:
        return dict(enumerate(self.names)) if isinstance(self.names, list) else self.names


def read_data_yaml(path: Path) -> DataYaml:
    try:
        content: Any = yaml.safe_load(read_text(path))
        if isinstance(content, dict):
            content = {str(key).lower(): value for key, value in content.items()}
            content.setdefault("val", content.get("valid", content.get("validation")))
            content = {key: value for key, value in content.items() if value is not None}
        return DataYaml.model_validate(content)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise DataError(f"{path} is not a valid dataset file: {format_error(error)}") from error


def set_yaml_value(text: str, key: str, value: object) -> str:
    """Set a top-level key. Other lines, with their comments, are kept if the syntax allows it."""
    content = yaml.safe_load(text) or {}
    expected = {name: item for name, item in content.items() if str(name).lower() != key}
    expected[key] = value
    other_lines = re.sub(rf"(?im)^{key} *:.*(\n[ \t-].*)*\n?", "", text)
    edited = f"{other_lines.rstrip()}\n{key}: {json.dumps(value, ensure_ascii=False)}\n".lstrip()
    with suppress(yaml.YAMLError):
        if yaml.safe_load(edited) == expected:
            return edited
    return yaml.safe_dump(expected, sort_keys=False, allow_unicode=True)


def find_data_yaml(file_index: FileIndex, directory: Path) -> Path | None:
    """Return `data.yaml`, or else the only YAML file in `directory` that has a `names` key."""
    for name in ("data.yaml", "data.yml"):
        if path := file_index.find_path(directory, name):
            return path
    paths = [
        path
        for path in file_index.list_entries(directory)
        if path.suffix.lower() in (".yaml", ".yml") and _NAMES_KEY.search(read_text(path))
    ]
    if len(paths) > 1:
        raise DataError(
            f"Both {paths[0]} and {paths[1]} describe a dataset. Pass one instead of the directory."
        )
    return paths[0] if paths else None


def includes_split(selection: bool | list[Split] | None, split: Split) -> bool:
    """Evaluate `fully_labelled` or `confirmed` for one split."""
    return split in selection if isinstance(selection, list) else bool(selection)
