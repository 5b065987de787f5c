"""Config files in TOML, JSON or YAML."""

import json
import tomllib
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from surgsynth.errors import ParameterError, format_error
from surgsynth.io.text import read_text
from surgsynth.utils.filesystem import PathLike


def _build_mapping(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Reject a duplicate key, whose last value JSON and YAML parsers would silently keep."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} appears twice")
    return mapping


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        _build_mapping((str(key.value), value) for key, value in node.value)
        return super().construct_mapping(node, deep)


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".toml": tomllib.loads,
    ".json": partial(json.loads, object_pairs_hook=_build_mapping),
    ".yaml": partial(yaml.load, Loader=_UniqueKeyLoader),
    ".yml": partial(yaml.load, Loader=_UniqueKeyLoader),
}


def read_config(source: PathLike | Mapping[str, Any]) -> dict[str, Any]:
    """Read a file or mapping, and normalize its keys to lowercase with underscores."""
    values = source if isinstance(source, Mapping) else _read_file(Path(source))
    try:
        return _build_mapping((str(key).lower().replace("-", "_"), values[key]) for key in values)
    except ValueError as error:
        name = "`config`" if isinstance(source, Mapping) else source
        raise ParameterError(f"{name}: {error}.") from error


def _read_file(path: Path) -> Mapping[str, Any]:
    if not path.is_file():
        raise ParameterError(f"The config file {path} does not exist.")
    parse = _PARSERS.get(path.suffix.lower())
    if not parse:
        raise ParameterError(f"The config file {path} must end in one of {', '.join(_PARSERS)}.")
    try:
        # Text copied from a web page has no-break spaces, which are not whitespace to a parser.
        content = parse(read_text(path).replace("\N{NO-BREAK SPACE}", " ")) or {}
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise ParameterError(f"{path} cannot be read: {format_error(error)}.") from error
    if not isinstance(content, dict):
        raise ParameterError(
            f"{path} must contain key-value pairs, not a {type(content).__name__}."
        )
    return content
