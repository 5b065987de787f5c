"""Answer sheets and keys, as spreadsheets save them."""

import pytest

from surgsynth import SurgsynthError, create_study, import_answers
from surgsynth.study.answer_store import AnswerStore
from surgsynth.study.manifest import Study
from tests.io.test_tables import write_workbook

SHEET = [
    ["reader", "item", "depth", "pathology"],
    ["experts-1", 3, 4, "Sténose"],
    ["experts-1", 4, 2, "Prolapse"],
]
KEY = [["scene", "depth", "pathology"], [0, 4, "Sténose"], [1, "n/a", "Prolapse"]]


def format_csv(rows, number_format="{}"):
    def format_cell(cell):
        return number_format.format(cell) if isinstance(cell, int) else cell

    return "\r\n".join(";".join(map(format_cell, row)) for row in rows)


def write_table(path, rows, encoding):
    if encoding == "xlsx":
        return write_workbook(path.with_suffix(".xlsx"), {"Sheet1": rows})
    path.write_bytes(format_csv(rows).encode(encoding))
    return path


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "xlsx"])
def test_key_and_answers_are_read_in_excel_formats(tmp_path, sources, encoding):
    key = write_table(tmp_path / "key.csv", KEY, encoding)
    study = create_study(out=tmp_path / "study", **sources.stereo | {"key": key}).out
    keys = [item.key for item in Study.from_directory(study).items[:2]]
    assert keys == [{"depth": "4", "pathology": "Sténose"}, {"pathology": "Prolapse"}]
    import_answers(study, write_table(tmp_path / "sheet.csv", SHEET, encoding))
    assert [answer.value for answer in AnswerStore(study).read_answers()] == [
        "4",
        "Sténose",
        "2",
        "Prolapse",
    ]


@pytest.mark.parametrize("number_format", ["{:.2E}", "{},00", "0{}"])
def test_number_formats_and_decomposed_accents_are_normalized(tmp_path, sources, number_format):
    key = write_table(tmp_path / "key.csv", KEY, "utf-8")
    study = create_study(out=tmp_path / "study", **sources.stereo | {"key": key}).out
    sheet = tmp_path / "sheet.csv"
    sheet.write_bytes(format_csv(SHEET, number_format).replace("é", "e\u0301").encode())
    import_answers(study, sheet)
    assert import_answers(study, write_table(sheet, SHEET, "utf-8")).unchanged == 4


def test_stray_quote_is_rejected_with_its_line(tmp_path, sources, study):
    table = tmp_path / "table.csv"
    table.write_text('scene,pathology\n0,"Prolapse\n1,Stenosis\n')
    with pytest.raises(SurgsynthError, match="line 2"):
        create_study(out=tmp_path / "keyed", **sources.stereo | {"key": table})
    for last_comment in ("fine", '"fine"', '5" screen'):
        table.write_text(f'reader,item,realistic,comment\n1,1,y,"dark\n1,2,n,{last_comment}\n')
        with pytest.raises(SurgsynthError, match="line 2"):
            import_answers(study, table)
    assert not AnswerStore(study).read_answers()


def test_unmatched_key_rows_and_columns_are_listed(tmp_path, sources, caplog):
    key = tmp_path / "key.csv"
    key.write_text("scene,pathology,instrumnt\n0,Prolapse,Forceps\nOO1,Stenosis,Forceps\n")
    create_study(out=tmp_path / "study", **sources.stereo | {"key": key})
    assert "match no item: 'OO1'" in caplog.text
    assert "match no question: instrumnt" in caplog.text
