"""The cells of a CSV file or a workbook, as text."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from surgsynth.errors import DataError, format_error

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DELIMITERS = ",;\t|"


class Record(NamedTuple):
    location: str
    """The file with the line or row, for error messages."""
    cells: list[str]
    source_text: str = ""
    """The lines that a CSV record was parsed from."""


def read_workbook(path: Path) -> list[list[Record]]:
    """Return the records of each visible sheet. A merged cell repeats in each of its rows."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    has_merged_cells = path.suffix.lower() != ".ods"  # calamine cannot read them from .ods.
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = [
                workbook.get_sheet_by_name(metadata.name, load_merged_cells=has_merged_cells)
                for metadata in workbook.sheets_metadata
                if metadata.visible == SheetVisibleEnum.Visible
            ]
    except CalamineError as error:
        raise DataError(
            f"{path} is not a readable workbook ({format_error(error)}). "
            "Save it again as .xlsx or CSV."
        ) from error
    records = []
    for sheet in sheets:
        rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        prefix = f"{path}, sheet {sheet.name}, row"
        records.append([Record(f"{prefix} {index}", row) for index, row in enumerate(rows, 1)])
    return records


def parse_csv(path: Path, text: str, delimiter: str) -> Iterator[Record]:
    """Parse `text` leniently. `check_quotes` validates a record once the delimiter is known."""
    lines = [f"{line}\n" for line in text.split("\n")]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            source_text = "".join(lines[start : reader.line_num])
            yield Record(f"{path}, line {start + 1}", list(map(_format_cell, cells)), source_text)
            start = reader.line_num
    except csv.Error as error:
        raise DataError(
            f"{path}, line {start + 1}: {error}. Check that line for a stray quote."
        ) from error


def check_quotes(record: Record, delimiter: str, header: Record | None = None) -> None:
    """Reject a quote that is never closed, or that encloses other rows of the table."""
    unpadded_text = re.sub(r'" +', '"', record.source_text)
    try:
        list(csv.reader([unpadded_text], delimiter=delimiter, skipinitialspace=True, strict=True))
        is_valid = header is None or not _has_enclosed_row(record, delimiter, header)
    except csv.Error:
        is_valid = False
    if not is_valid:
        raise DataError(
            f'{record.location} has a stray quote ("), which joins cells or rows. Remove it, or '
            "quote the entire cell and double each quote inside it."
        )


def _has_enclosed_row(record: Record, delimiter: str, header: Record) -> bool:
    """Two stray quotes parse as one multi-line cell, whose lines have the header's delimiters."""
    if not any("\n" in cell for cell in record.cells):
        return False
    # In prose a space follows each comma, so such a comma counts only if the header has one too.
    is_spaced = f"{delimiter} " in header.source_text
    pattern = re.compile(re.escape(delimiter) + ("" if is_spaced else "(?! )"))
    first_line, *other_lines = record.source_text.removesuffix("\n").split("\n")
    delimiter_count = len(header.cells) - 1
    return len(pattern.findall(first_line)) >= delimiter_count and any(
        len(pattern.findall(line)) >= max(1, delimiter_count) for line in other_lines
    )


def _format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", str(value)).strip()
