import zipfile

import pytest

from surgsynth.errors import DataError
from surgsynth.io.tables import read_table

COLUMNS = {name: (name,) for name in ("reader", "item", "comment")}
HEADER = "reader,item,comment\n"


def read_cells(path):
    return [tuple(row.cells.values()) for row in read_table(path, COLUMNS, ("item", "comment"))]


def read_csv(directory, text, encoding="utf-8"):
    (directory / "table.csv").write_bytes(text.encode(encoding))
    return read_cells(directory / "table.csv")


def write_workbook(path, sheets, merged_range="C90:C91"):
    """Write a minimal .xlsx. `sheets` maps each name to its rows; `old` is hidden."""
    relationship = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def format_cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    with zipfile.ZipFile(path, "w") as archive:
        entries = ""
        links = ""
        for name, rows in sheets.items():
            state = "hidden" if name == "old" else "visible"
            entries += f'<sheet name="{name}" state="{state}" r:id="{name}"/>'
            links += (
                f'<Relationship Id="{name}" Type="{relationship}/worksheet" '
                f'Target="worksheets/{name}.xml"/>'
            )
            data = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/worksheets/{name}.xml",
                f"<worksheet><sheetData>{data}</sheetData>"
                f'<mergeCells><mergeCell ref="{merged_range}"/></mergeCells></worksheet>',
            )
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{relationship}"><sheets>{entries}</sheets></workbook>',
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        archive.writestr(
            "_rels/.rels",
            f'<Relationships><Relationship Id="book" Type="{relationship}/officeDocument" '
            'Target="xl/workbook.xml"/></Relationships>',
        )
    return path


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_excel_csv_dialects_are_read(tmp_path, delimiter, encoding):
    text = "Reader:,all,\r\n,,\r\nReader,Item (1-6),Comment\r\nZoë,1,ok\r\n"
    assert read_csv(tmp_path, text.replace(",", delimiter), encoding) == [("Zoë", "1", "ok")]


def test_visible_sheets_with_the_header_are_read(tmp_path):
    header = ["reader", "item", "comment"]
    sheets = {
        "notes": [["Please fill in the next sheets"]],
        "first": [header, ["Zoë", 1, "ok"], ["", 2.0, ""]],
        "second": [header, ["Bob", 3, 0.5]],
        "old": [header, ["Zoë", 1, "outdated"]],
    }
    path = write_workbook(tmp_path / "table.xlsx", sheets, merged_range="A2:A3")
    assert read_cells(path) == [("Zoë", "1", "ok"), ("Zoë", "2", ""), ("Bob", "3", "0.5")]
    assert read_table(path, COLUMNS)[2].location == f"{path}, sheet second, row 2"


def test_corrupt_workbook_is_rejected(tmp_path):
    (tmp_path / "table.xlsx").write_text(HEADER)
    with pytest.raises(DataError, match=r"table\.xlsx is not a readable workbook"):
        read_cells(tmp_path / "table.xlsx")


@pytest.mark.parametrize(
    "rows",
    [
        'a,2,"blurred\na,3,fine\na,4,fine\n',
        'a,2,"blurred',
        'a,2,"blurred\na,3,"fine, sharp"\n',
        'a,2,"blurred\na,3,fine\na,4,fine"\n',
        'a,"2,blurred\na,3",fine\n',
        'a,"2,"blurred"\n',
    ],
)
def test_stray_quote_is_rejected_with_its_line(tmp_path, rows):
    with pytest.raises(DataError, match="line 3 has a stray quote"):
        read_csv(tmp_path, HEADER + "a,1,ok\n" + rows)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('"two lines\nred, green, blue"', "two lines\nred, green, blue"),
        ('"a ""good"" one" ', 'a "good" one'),
        ('a 5" needle', 'a 5" needle'),
    ],
)
def test_valid_quotes_are_read(tmp_path, cell, expected):
    cells = read_csv(tmp_path, f"{HEADER}a,1,{cell}\na,2,\n")
    assert cells == [("a", "1", expected), ("a", "2", "")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a,1,blurred, dark", "line 2 has 4 cells, but the header has 3"),
        ("reader,item,Item\na,1,2", "line 2: the two columns named 'item' differ"),
    ],
)
def test_ambiguous_cells_are_rejected(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_csv(tmp_path, text)
