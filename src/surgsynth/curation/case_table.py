"""Parsing of the `cases` table: each file's patient or case, and its split."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from surgsynth.core.types import Split
from surgsynth.errors import DataError, format_items
from surgsynth.io.splits import parse_split_name
from surgsynth.io.tables import Table, normalize_header, read_tables

_QUALIFIERS = ("", "anon", "anonymised", "anonymized", "anonymous", "pseudo", "study", "unique")
_ID_SUFFIXES = ("id", "identifier", "number", "no", "nr", "num", "code", "pseudonym", "", "name")
_MISSING_VALUES = ("", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown")


def _expand_headers(*nouns: str) -> tuple[str, ...]:
    return tuple(
        qualifier + noun + suffix
        for noun, suffix, qualifier in product(nouns, _ID_SUFFIXES, _QUALIFIERS)
    )


_COLUMNS = {
    "file": (
        *("file", "filename", "videofile", "videofilename", "video", "videoname", "path"),
        *("filepath", "videopath", "files", "videos", "recording", "clip", "image", "imagename"),
        *("folder", "directory", "videoid", "source", "name"),
    ),
    "case": _expand_headers("case", "operation"),
    "patient": (*_expand_headers("patient", "pat", "pt", "mrn"), "pid", "hospitalnumber"),
    "subject": _expand_headers("phantom", "animal", "specimen", "subject"),
    "split": ("split", "set", "subset", "traintest", "trainvaltest", "trainvalidationtest"),
}
# A patient may have several cases, so the patient is the unit that must share a split.
_GROUP_COLUMNS = ("patient", "subject", "case")


class CaseRow(NamedTuple):
    location: str
    file: str
    case: str
    """The first spelling of the identifier in the table, or empty if the row has none."""
    case_header: str
    split: Split | None


def read_case_table(path: Path) -> tuple[list[CaseRow], list[str]]:
    """Return the rows that name a file, and a note on the columns used in each sheet."""
    rows = []
    notes = []
    spellings: dict[tuple[str, ...], str] = {}
    for table in map(_detect_split_column, read_tables(path, _COLUMNS, optional=_COLUMNS)):
        group_columns = [name for name in _GROUP_COLUMNS if any(_get_values(table, name))]
        if not group_columns or len(table.headers) < 2:
            continue
        # Without a file column, the files or directories are named after their cases.
        file_column = "file" if "file" in table.headers else group_columns[-1]
        columns = {"file": file_column, "case": group_columns[0]}
        notes.append(f"{path.name}: {_describe_columns(table, columns)}")
        for row in _parse_rows(table, columns):
            case = spellings.setdefault(_normalize_identifier(row.case), row.case)
            rows.append(row._replace(case=case))
    if not rows:
        raise DataError(
            f"{path} needs a header row with a file column and a patient or case column, "
            "followed by a row for each file."
        )
    return rows, notes


def _detect_split_column(table: Table) -> Table:
    """Use any column of split names as the split column, unless all of them are train."""
    if "split" in table.headers:
        return table
    for header, cells in table.other_columns.items():
        splits = {parse_split_name(normalize_header(cell)) for cell in cells if cell}
        if None not in splits and splits - {"train"}:
            rows = [
                row._replace(cells=row.cells | {"split": cell})
                for row, cell in zip(table.rows, cells, strict=True)
            ]
            unused = {
                name: values for name, values in table.other_columns.items() if name != header
            }
            return Table(rows, table.headers | {"split": header}, unused)
    return table


def _parse_rows(table: Table, columns: dict[str, str]) -> Iterator[CaseRow]:
    cases = _get_values(table, columns["case"])
    for row, case, split_name in zip(table.rows, cases, _get_values(table, "split"), strict=True):
        file = row.cells[columns["file"]]
        if not file:
            continue
        case = re.sub(r"^(\d+)[.,]0+$", r"\1", case)  # a float column stores 7 as 7.0
        split = parse_split_name(normalize_header(split_name))
        if case and split_name and not split:
            raise DataError(
                f"{row.location}: {table.headers['split']!r} must be train, val or test, "
                f"not {split_name!r}."
            )
        yield CaseRow(row.location, file, case, table.headers[columns["case"]], split)


def _get_values(table: Table, column: str) -> list[str]:
    """Return a column's cells, with placeholders such as `n/a` as empty strings."""
    cells = (" ".join(row.cells[column].split()) for row in table.rows)
    return ["" if cell.casefold() in _MISSING_VALUES else cell for cell in cells]


def _normalize_identifier(identifier: str) -> tuple[str, ...]:
    """Ignore case, punctuation and leading zeros, so that `P-007` equals `p7`."""
    tokens = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFKC", identifier).casefold())
    return tuple(token.lstrip("0") for token in tokens) or (identifier,)


def _describe_columns(table: Table, columns: dict[str, str]) -> str:
    columns = columns | ({"split": "split"} if "split" in table.headers else {})
    used = ", ".join(f"{table.headers[name]!r} as the {role}" for role, name in columns.items())
    unused = [header for name, header in table.headers.items() if name not in columns.values()]
    unused += table.other_columns
    unused_note = f" Not used: {format_items(map(repr, unused), 20)}." if unused else ""
    return f"used {used}.{unused_note}"
