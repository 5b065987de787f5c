"""A mutated file or option value is either parsed, or rejected with a `SurgsynthError`."""

import re
import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import surgsynth
from surgsynth import SurgsynthError
from surgsynth.core.size import Size, resolve_input_size
from surgsynth.curation.cases import match_case_table
from surgsynth.curation.options import Region, TimeRange, parse_split_fractions
from surgsynth.data.sources import StereoOptions, find_sources
from surgsynth.study.protocol import Protocol
from surgsynth.synthesis.methods.stylegan.config import AdaConfig
from surgsynth.synthesis.seeds import resolve_frame_seeds
from tests.helpers import ROOT, write_tree
from tests.io.annotations.exports import EXPORTS, make_submission, make_tasks, make_track

EDGE_CASE_TOKENS = [
    *" \n\r\t\0\ufeff\"',;-./\\:[]<&#*%@é²\u0663",
    *("", "..", "{}", "[]", "null", "true", "nan", "inf", "0", "-1", "1e999", "1e-320"),
    *("2024-13-45", 400 * "9", 5000 * "9", 3000 * "["),
]
MUTATIONS = st.lists(
    st.tuples(st.integers(0, 999), st.integers(0, 2), st.sampled_from(EDGE_CASE_TOKENS)),
    min_size=1,
    max_size=3,
)


def mutate_text(text, mutations):
    tokens = re.findall(r"[\w.]+|.", text, re.DOTALL)
    for index, length, replacement in mutations:
        start = index % (len(tokens) + 1)
        tokens[start : start + length] = [replacement]
    return "".join(tokens)


def check_boxes(path):
    for frame in surgsynth.open_dataset(path.parent).frames:
        for _, x1, y1, x2, y2 in frame.boxes or ():
            assert 0 <= x1 < x2 <= 1
            assert 0 <= y1 < y2 <= 1


def check_case_table(path):
    sources = find_sources([path.parent / "a.png"], StereoOptions()).sources
    assert match_case_table(sources, path).keys() == {path.parent / "a.png"}


def import_answer_table(path):
    shutil.rmtree(path.parent / "study", ignore_errors=True)
    study = shutil.copytree(ROOT / "tests/stored/study-1", path.parent / "study")
    surgsynth.import_answers(study, path, replace=True)


FILES = {
    "a.txt": ("0 0.5 0.5 0.2 0.2\n", check_boxes),
    "data.yaml": ("path: .\ntrain: .\nval: [.]\nnames: {0: tip}\n", check_boxes),
    "train.txt": ("./a.png\n", check_boxes),
    "a.xml": (
        "<annotation><size><width>40</width><height>20</height></size><object><name>tip</name>"
        "<bndbox><xmin>4</xmin><ymin>2</ymin><xmax>12</xmax><ymax>8</ymax></bndbox>"
        "</object></annotation>",
        check_boxes,
    ),
    "annotations.xml": (
        '<annotations><image name="a.png" width="40" height="20">'
        '<box label="tip" xtl="4" ytl="2" xbr="12" ybr="8"/></image></annotations>',
        check_boxes,
    ),
    "coco.json": (
        '{"images":[{"id":1,"file_name":"a.png","width":40,"height":20}],"categories":'
        '[{"id":1,"name":"tip"}],"annotations":[{"image_id":1,"category_id":1,"bbox":[4,2,8,6]}]}',
        check_boxes,
    ),
    "manifest.json": (
        '{"format":"surgsynth-dataset","version":2,"frames":[{"file":"images/a.png","synthetic":true,'
        '"origin":{"model":"m","seed":1}}]}',
        check_boxes,
    ),
    "tracks.json": (
        make_tasks(make_submission(make_track({"frame": 1}, {"frame": 4})), url="a.mp4"),
        check_boxes,
    ),
    "cases.csv": ("file,case,split\na.png,one,train\n", check_case_table),
    "answers.csv": ("reader,item,question,answer\n1,2,realistic,yes\n", import_answer_table),
    "settings.yaml": ("preset: cpu\nbatch: 8\nr1_gamma: auto\np: 0.5\n", AdaConfig.read),
    "settings.json": ('{"width":8,"group":2,"mirror":true}', AdaConfig.read),
    "protocol.toml": (
        'groups=["a"]\n[[questions]]\nname="q"\ntext="Sharp?"\nkind="scale"\npoints=3\n',
        Protocol.read,
    ),
}
FILES |= {
    f"{name}/{file_name}": (text, check_boxes)
    for name in (
        *("cvat rotated ellipse", "datumaro mask", "label studio rotated rectangle"),
        *("label studio csv", "labelme rectangle", "ndjson boxes"),
    )
    for file_name, text in EXPORTS[name].items()
}
OPTIONS = {
    "256x144": lambda text: resolve_input_size(text, [Size(4, 3)]),
    "256": lambda text: resolve_input_size(text, [Size(4, 3)]),
    "3,17,40-45": lambda text: resolve_frame_seeds(None, 0, text, 1),
    "0,0,100%,60": lambda text: Region.parse(text, "--mask").to_window(Size(640, 480)),
    "case1.mp4@12:30-end": TimeRange.parse,
    "70,15,15": parse_split_fractions,
}


@pytest.mark.parametrize("name", FILES)
def test_mutated_file_is_parsed_or_rejected(tmp_path, name):
    text, read_file = FILES[name]
    name = name.rpartition("/")[2]
    write_tree(tmp_path, {"images/a.png" if name == "manifest.json" else "a.png": None})

    def write_file(content):
        return write_tree(tmp_path, {name: content}) / name

    @given(MUTATIONS)
    @settings(max_examples=150)
    def check_mutation(mutations):
        with suppress(SurgsynthError):
            read_file(write_file(mutate_text(text, mutations)))

    read_file(write_file(text))
    check_mutation()


@pytest.mark.parametrize("text", OPTIONS)
def test_mutated_option_is_parsed_or_rejected(text):
    @given(MUTATIONS)
    @settings(max_examples=300)
    def check_mutation(mutations):
        with suppress(SurgsynthError):
            OPTIONS[text](mutate_text(text, mutations))

    assert OPTIONS[text](text)
    check_mutation()
