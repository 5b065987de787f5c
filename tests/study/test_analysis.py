"""Statistics with unfinished readers, and their presentation. All answers are scripted."""

import json
import re
import shutil
from urllib.request import Request, urlopen

import pytest

from surgsynth import create_study, report_study, serve_study
from surgsynth.metrics.agreement import compute_wilson_interval
from tests.helpers import ROOT, assert_contains
from tests.study.helpers import import_csv


def import_rows(study, header, rows):
    import_csv(study, "\n".join([header, *rows]))
    return report_study(study)


@pytest.fixture
def keyed_study(tmp_path, sources):
    """Fifteen synthetic scenes. The even ones show the left-hand tool."""
    key = tmp_path / "key.csv"
    rows = [f"{scene},synthetic,{'yn'[scene % 2]}" for scene in range(15)]
    key.write_text("\n".join(["scene,source,left-hand tool", *rows]))
    synthetic = sources.stereo["synthetic"]["ours"]
    real = sources.stereo["real"]
    return create_study(synthetic, tmp_path / "study", real=real, key=key, readers=3).out


def test_unfinished_reader_is_weighted_by_items(keyed_study):
    rows = [
        f"{reader},{scene},synthetic,{'yn'[scene % 2]}" for reader in (1, 2) for scene in range(15)
    ]
    rows.append("3,0,synthetic,n")
    report = import_rows(keyed_study, "reader,scene,source,left-hand tool", rows)
    (detection,) = report.figures.detection
    assert (detection.readers, detection.answers) == (3, 31)
    assert (detection.mean, detection.kappa) == pytest.approx((30 / 31, 15 / 17))
    assert detection.sd == pytest.approx((1.5 * 30 / 31**2) ** 0.5)
    pooled = report.figures.accuracy[0]
    assert pooled.interval == pytest.approx(compute_wilson_interval(30 / 31, 31**2 / (14 * 4 + 9)))
    assert ["left-hand tool", "all", "15", "0.88", "0.91"] in report.get_tables()["Agreement"]
    html = report.report.read_text("utf-8")
    assert "<td>reader-1 and reader-2</td><td>15</td><td>1.00</td>" in html
    assert "<td>reader-1 and reader-3</td><td>1</td><td>0.00</td>" in html


def test_unanswered_items_are_not_counted_and_a_unanimous_question_is_listed(keyed_study):
    rows = [f"{reader},{scene},synthetic,y" for reader in (1, 2) for scene in range(3)]
    report = import_rows(keyed_study, "reader,scene,source,left-hand tool", rows)
    (detection,) = report.figures.detection
    assert (detection.with_tool, detection.without_tool) == (2, 1)
    assert report.get_tables()["Agreement"][1][2:] == ["3", "unanimous", "unanimous"]


def test_method_and_group_named_all_are_separate_from_the_totals(tmp_path, sources):
    question = {"name": "depth", "text": "Depth?", "kind": "scale"}
    protocol = {"paired": True, "groups": ["all", "nurses"], "questions": [question]}
    methods = dict(zip(["all", "other"], sources.stereo["synthetic"].values(), strict=True))
    study = create_study(methods, tmp_path / "study", protocol=protocol, readers=1).out
    rows = [
        f"{reader},{scene},{source},{rating}"
        for reader in ("all-1", "nurses-1")
        for scene in range(3)
        for source, rating in [("all", 4), ("other", 2)]
    ]
    metrics = import_rows(study, "reader,scene,source,depth", rows).figures
    item_counts = {result.source: result.items for result in metrics.agreement}
    assert item_counts == {"all (pooled)": 6, "all": 3, "other": 3}
    better_counts = {result.group: result.better for result in metrics.comparisons}
    assert better_counts == {"all": 3, "nurses": 3, "all (pooled)": 6}
    assert {median.source: median.median for median in metrics.medians} == {"all": 4, "other": 2}


def test_report_names_scenes_by_opaque_ids(study):
    import_rows(study, "reader,scene,realistic,comment", ["1,patient1.jpg,y,dark"])
    report = import_rows(study, "reader,scene,realistic", ["2,#5,n"])
    assert "#5,real,patient1" in (study / "scenes.csv").read_text()
    assert report.figures.agreement[0].items == 1
    assert "on real #5: dark" in report.report.read_text("utf-8")
    assert not any(b"patient" in path.read_bytes() for path in report.report.parent.iterdir())


def test_report_contains_no_directory_name_of_an_unnamed_method(tmp_path, sources):
    paths = list(sources.stereo["synthetic"].values())
    result = create_study(
        out=tmp_path / "study", **sources.stereo | {"synthetic": paths, "items": 1}
    )
    assert list(result.items) == ["synthetic-1", "synthetic-2", "warm-up"]
    report = import_rows(result.out, "reader,item,depth", ["experts-1,3,4", "experts-1,4,2"])
    assert "synthetic-1, synthetic-2" in report.summary()
    assert "<th>No worse</th>" in report._repr_html_()
    for name in ("report.html", "report.json", "answers.csv"):
        text = re.sub(r"base64,[^\"]*", "", report.report.with_name(name).read_text("utf-8"))
        assert not re.search(r'\bours|baseline(?!":)', text)


def test_released_study_keeps_its_results_and_links(tmp_path):
    study = shutil.copytree(ROOT / "tests/stored/study-1", tmp_path / "study")
    path = study / "report/report.json"
    expected = json.loads(path.read_bytes())
    assert report_study(study).answers == 48
    assert_contains(json.loads(path.read_bytes()), expected)
    token = json.loads((study / "study.json").read_bytes())["readers"][0]["token"]
    with serve_study(study, port=0) as served:
        link = served.links[0]
        assert link.endswith(f"/read/{token}")
        urlopen(Request(f"{link}/answers/1", b'{"realistic": "No"}', method="PUT"))
        items = json.load(urlopen(f"{link}/state"))["items"]
    assert [len(item["answers"]) for item in items] == 8 * [3]
    assert items[0]["answers"]["realistic"] == "No"
