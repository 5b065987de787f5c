"""Parsing the cells of answer keys and answer sheets, as spreadsheets save them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from surgsynth.errors import DataError, format_items
from surgsynth.io.file_index import normalize_name
from surgsynth.io.images import IMAGE_SUFFIXES
from surgsynth.io.tables import Row, normalize_header
from surgsynth.io.video import VIDEO_SUFFIXES
from surgsynth.study.manifest import Item
from surgsynth.study.protocol import MAX_TEXT_LENGTH, NO, YES, Question

_BOOLEAN_ALIASES = {"y": YES, "true": YES, "1": YES, "n": NO, "false": NO, "0": NO}
_MISSING_VALUES = ("-", "na", "n/a", "#n/a")


class ItemLookup:
    """Resolves a row's scene and source cells to item indices."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._sources = [normalize_header(item.source) for item in items]
        self._indices_by_name = defaultdict(list)
        for index, item in enumerate(items):
            for name in set(map(_normalize_scene, (item.scene, PurePosixPath(item.scene).name))):
                self._indices_by_name[name].append(index)

    def find_items(self, row: Row) -> list[int]:
        """Match the longest trailing part of the scene cell's path, without its media suffix."""
        path = PurePosixPath(normalize_name(row.cells["scene"]))
        if path.suffix in IMAGE_SUFFIXES + VIDEO_SUFFIXES:
            path = path.with_suffix("")
        for start in range(len(path.parts)):
            name = _normalize_scene("/".join(path.parts[start:]))
            if name in self._indices_by_name:
                return self.filter_by_source(self._indices_by_name[name], row)
        return []

    def filter_by_source(self, indices: Sequence[int], row: Row) -> list[int]:
        source = normalize_header(row.cells["source"])
        return [index for index in indices if source in ("", self._sources[index])]


def is_missing(question: Question, cell: str) -> bool:
    """Whether `cell` is empty, or a missing-value marker that is not a valid answer."""
    if cell.casefold() not in _MISSING_VALUES:
        return not cell
    return question.kind != "text" and _match_option(question, cell) is None


def parse_answer(question: Question, cell: str, location: str) -> str:
    """Return the option that `cell` denotes, or its text for a text question."""
    answer = re.sub(r"^'(?=[=+\-@\t\r])", "", cell)  # undo `open_table_writer`'s formula escape
    answer = answer.replace("\N{NO-BREAK SPACE}", " ")
    integer = parse_integer(answer) if question.kind in ("yes-no", "scale") else None
    if integer is not None:
        answer = str(integer)
    if question.kind == "yes-no":
        answer = _BOOLEAN_ALIASES.get(answer.casefold(), answer)
    if answer not in question.options:
        answer = _match_option(question, answer) or answer
    if not question.is_valid_answer(answer):
        allowed = format_items(question.options, 20) or f"up to {MAX_TEXT_LENGTH} characters"
        raise DataError(f"{location}: {question.name} accepts {allowed}, not {cell[:40]!r}.")
    return answer


def parse_integer(cell: str) -> int | None:
    """Parse an integer in any spreadsheet number format, such as 4, 4,00 or 4E+00."""
    text = unicodedata.normalize("NFKC", cell).replace(",", ".")
    if not re.fullmatch(r"\d{1,9}(\.\d*)?([eE]\+?0?\d)?", text):
        return None
    value = float(text)
    return int(value) if value.is_integer() else None


def normalize_option(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(".").split())


def _match_option(question: Question, text: str) -> str | None:
    text = normalize_option(text)
    return next((option for option in question.options if normalize_option(option) == text), None)


def _normalize_scene(name: str) -> str:
    """Ignore leading zeros, since a spreadsheet converts 000012 to 12."""
    return str(int(name)) if name.isdecimal() else normalize_name(name)
