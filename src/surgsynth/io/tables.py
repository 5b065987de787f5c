"""Reading of named columns from CSV files and workbooks, and writing of CSV."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from surgsynth.errors import DataError
from surgsynth.io.sheets import (
    DELIMITERS,
    WORKBOOK_SUFFIXES,
    Record,
    check_quotes,
    parse_csv,
    read_workbook,
)
from surgsynth.io.text import read_text

MAX_HEADER_INDEX = 100
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_PARENTHETICAL = re.compile(r"\(.*\)|\[.*\]", re.DOTALL)

Columns = Mapping[str, Collection[str]]
"""The accepted headers of each column, in order of preference, after `normalize_header`."""


class Row(NamedTuple):
    location: str
    cells: dict[str, str]


class Table(NamedTuple):
    rows: list[Row]
    headers: dict[str, str]
    """For each requested column that is present, its header as written."""
    other_columns: dict[str, list[str]]
    """For each other header, its cell in each of `rows`."""


class _Header(NamedTuple):
    record_index: int
    column_indices: dict[str, int]


def read_table(path: Path, columns: Columns, optional: Collection[str] = ()) -> list[Row]:
    """Return the rows below the header, which may come after a title."""
    return [row for table in read_tables(path, columns, optional) for row in table.rows]


def read_tables(path: Path, columns: Columns, optional: Collection[str] = ()) -> list[Table]:
    """Return the table of a CSV file, or that of each workbook sheet which has the header."""
    if not path.is_file():
        raise DataError(f"The table {path} does not exist.")
    if path.suffix.lower() == ".numbers":
        raise DataError(f"{path} is in Apple's Numbers format. Export it as .xlsx or CSV.")
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    required = [name for name in columns if name not in optional]
    tables = []
    for records in read_workbook(path) if is_workbook else [_read_csv(path, columns)]:
        header = _find_header(records, columns)
        if header.column_indices and all(name in header.column_indices for name in required):
            tables.append(_build_table(records[header.record_index :], header, columns))
    if not tables:
        expected_columns = " and ".join(required or list(columns)[:2])
        raise DataError(f"{path} needs a header row with {expected_columns}.")
    return tables


@contextmanager
def open_table_writer(
    path: Path, header: Iterable[str]
) -> Iterator[Callable[[Iterable[object]], None]]:
    """Yield a function that writes a row. A leading `'` escapes text that starts a formula."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)

        def write_row(cells: Iterable[object]) -> None:
            writer.writerow(
                f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
                for cell in cells
            )

        write_row(header)
        yield write_row


def normalize_header(text: str) -> str:
    """Casefold `text`, and remove whitespace and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def _read_csv(path: Path, columns: Columns) -> list[Record]:
    """Parse with the delimiter that maximizes the count of matched `columns`."""
    text = read_text(path)

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        header = _find_header(parse_csv(path, text, delimiter), columns)
        return len(header.column_indices), text.count(delimiter)

    delimiter = max(DELIMITERS, key=score_delimiter)
    records = list(parse_csv(path, text, delimiter))
    header = _find_header(records, columns)
    header_record = records[header.record_index] if header.column_indices else None
    for record in records[header.record_index :]:
        check_quotes(record, delimiter, header_record)
        if header_record and any(record.cells[len(header_record.cells) :]):
            raise DataError(
                f"{record.location} has {len(record.cells)} cells, but the header has "
                f"{len(header_record.cells)}. Put quotes around a cell that contains {delimiter!r}."
            )
    return records


def _find_header(records: Iterable[Record], columns: Columns) -> _Header:
    """Return the first record that maximizes the count of matched `columns`."""
    candidates = (
        _Header(index, _match_columns(record.cells, columns))
        for index, record in enumerate(islice(records, MAX_HEADER_INDEX))
    )
    return max(candidates, key=lambda header: len(header.column_indices), default=_Header(0, {}))


def _match_columns(cells: Sequence[str], columns: Columns) -> dict[str, int]:
    """Return each column's index. An exact header precedes an annotated one, as `Depth (1-5)`."""
    exact_names = [normalize_header(cell) for cell in cells]
    base_names = [normalize_header(_PARENTHETICAL.sub("", cell)) for cell in cells]
    indices: dict[str, int] = {}
    for names in (exact_names, base_names):
        for column, aliases in columns.items():
            matches = [names.index(alias) for alias in aliases if alias and alias in names]
            if matches and (names is exact_names or matches[0] not in indices.values()):
                indices.setdefault(column, matches[0])
    return indices


def _build_table(records: Sequence[Record], header: _Header, columns: Columns) -> Table:
    """Build the table from `records`, the first of which is the header row."""
    names = records[0].cells
    indices = header.column_indices
    keys = [normalize_header(name) for name in names]
    duplicates = [
        (index, other_index)
        for index in indices.values()
        for other_index, key in enumerate(keys)
        if other_index != index and key == keys[index]
    ]
    rows = []
    row_cells = []
    for record in records[1:]:
        cells = record.cells + [""] * (len(names) - len(record.cells))
        for index, other_index in duplicates:
            if cells[other_index] not in ("", cells[index]):
                raise DataError(
                    f"{record.location}: the two columns named {names[index]!r} differ. "
                    "Rename or remove one."
                )
        is_repeated_header = all(
            normalize_header(cells[index]) == keys[index] for index in indices.values()
        )
        values = {name: cells[indices[name]] if name in indices else "" for name in columns}
        if any(values.values()) and not is_repeated_header:
            rows.append(Row(record.location, values))
            row_cells.append(cells)
    other_columns = {
        name: [cells[index] for cells in row_cells]
        for index, name in enumerate(names)
        if name and index not in indices.values()
    }
    return Table(rows, {column: names[index] for column, index in indices.items()}, other_columns)
