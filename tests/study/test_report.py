"""Answer import and the reported metrics. All answers are scripted."""

import json
import shutil
from collections import Counter

import pytest
from scipy.stats import wilcoxon

from surgsynth import DataError, create_study, import_answers, report_study
from surgsynth.study.answer_store import AnswerStore
from tests.helpers import invoke_command
from tests.study.helpers import import_csv

VALID_CSV = (
    "reader,item,realistic,left-hand tool\nreader-1,1,Yes,No\nreader-1,2,No,\nreader-2,1,No,Yes\n"
)


def read_stored_answers(study):
    return sorted(answer[:4] for answer in AnswerStore(study).read_answers())


def test_counts_of_engelhardt_et_al_reproduce_84_of_90(tmp_path, sources):
    study = create_study(out=tmp_path / "study", readers=3, **sources.stereo).out
    counts = {"students": {2: 10, 1: 29, 0: 3, -1: 3}, "experts": {3: 1, 2: 8, 1: 26, 0: 7, -1: 3}}
    rows = ["reader,scene,source,depth"]
    scene_totals = 15 * [0]
    for group, difference_counts in counts.items():
        for index, difference in enumerate(Counter(difference_counts).elements()):
            reader = f"{group}-{index % 3 + 1}"
            scene = index // 3
            rows.append(f"{reader},{scene},ours,{2 + difference}")
            rows.append(f"{reader},{scene:03d}.png,baseline,2")
            scene_totals[scene] += difference
    import_csv(study, "\n".join(rows))
    assert "84 of 90" in invoke_command("study", "report", study).stdout
    metrics = json.loads((study / "report/report.json").read_text())["figures"]
    experts, students, pooled = metrics["comparisons"]
    assert (experts["better"], students["better"]) == (35, 39)
    assert (pooled["equal"], pooled["worse"]) == (10, 6)
    assert students["by_difference"] == {"2": 10, "1": 29, "0": 3, "-1": 3}
    assert pooled["p"] == pytest.approx(wilcoxon([total for total in scene_totals if total]).pvalue)
    assert (study / "report/report.html").read_text("utf-8").count("data:image/png") == 2


def test_tool_identification_scores_each_reader_against_the_key(tmp_path, sources):
    key = tmp_path / "key.csv"
    key.write_text("file,Left-hand tool\n000.png,y\n001.png,y\n002.png,n")
    study = create_study(out=tmp_path / "study", key=key, **sources.microscope).out
    rows = [
        f"{reader},{scene},{answer}"
        for reader, answers in [(1, "yyn"), (2, "ynn")]
        for scene, answer in enumerate(answers)
    ]
    import_csv(study, "\n".join(["reader,scene,left-hand tool", *rows]))
    (result,) = report_study(study).figures.detection
    assert (result.source, result.with_tool, result.without_tool) == ("synthetic", 2, 1)
    assert (result.mean, result.sd, result.kappa) == pytest.approx((5 / 6, 2**0.5 / 6, 0.4))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_CSV.replace("\n", "\r\n").replace(",", ";").upper(),
        "Study of 4 May,,,\n\n" + VALID_CSV.replace("\nreader-2", "\n,,,\nreader-2"),
        VALID_CSV.replace(",", "\t").replace("\n", "\r").replace("Yes", " y").replace("No", "N "),
        VALID_CSV.replace("reader-", "Reader 0").replace("Yes", "TRUE").replace("No", "0"),
        "Rater,Item,Left hand tool,Does this look like the view under the microscope?\n"
        '1,1.0,no,yes\n,"2,0",n/a,no\n2,1,yes,no\n2,2,,\n',
        "reader,item,question,answer\n1,1,realistic,Yes\n1,1,Left-hand tool,No\n1,2,realistic,No\n"
        "2,1,realistic,No\n2,1,left-hand tool,Yes",
    ],
)
def test_spreadsheet_variants_import_the_same_answers(study, text):
    assert import_csv(study, text).added == 5
    assert import_csv(study, VALID_CSV).unchanged == 5


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("reader-3,1,Yes", "line 5: unknown reader 'reader-3'"),
        ("reader-1,7,Yes", "from 1 to 6"),
        ("reader-1,,Yes", "matches 6 items"),
        ("reader-1,3,Maybe", "accepts Yes, No, not 'Maybe'"),
        ("reader-1,1,No", "contradicts"),
    ],
)
def test_invalid_row_aborts_the_whole_import(study, row, message):
    with pytest.raises(DataError, match=message):
        import_csv(study, VALID_CSV + row)
    assert not read_stored_answers(study)


def test_stored_answer_changes_only_with_replace(study):
    import_csv(study, VALID_CSV)
    with pytest.raises(DataError, match="`replace=True`"):
        import_csv(study, VALID_CSV.replace("Yes", "No"))
    assert import_csv(study, VALID_CSV.replace("Yes", "No"), replace=True).replaced == 2


def test_answer_sheet_and_exported_csv_are_importable(tmp_path, study):
    empty_study = shutil.copytree(study, tmp_path / "empty_study")
    sheet = (study / "answer_sheet.csv").read_text()
    assert import_csv(study, sheet.replace("2,6,,,,", '2,6,y,,,"-1, blurred"')).added == 2
    report_study(study)
    import_answers(empty_study, study / "report/answers.csv")
    assert read_stored_answers(empty_study) == read_stored_answers(study)


def test_unfinished_study_reports_the_available_answers(study):
    assert list(report_study(study).get_tables()) == ["Progress"]
    import_csv(study, VALID_CSV)
    report = report_study(study)
    assert sum(rate.answers for rate in report.figures.rates if rate.reader == "all") == 5
    assert "nan" not in (study / "report/report.json").read_text().lower()
