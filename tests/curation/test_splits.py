from pathlib import Path

import pytest

from surgsynth import DataError, open_dataset, prepare
from surgsynth.curation.samples import Sample
from surgsynth.curation.split_assignment import assign_splits
from tests.helpers import read_manifest_entries, save_frames, write_tree
from tests.video_helpers import encode_video, render_scene, write_numbered_video


def group_splits(key, dataset):
    """Map each value of the manifest field `key` to the splits in which it occurs."""
    splits = {}
    for entry in read_manifest_entries(dataset):
        splits.setdefault(entry[key], set()).add(entry["split"])
    return splits


def prepare_with_table(tmp_path, inputs, table):
    write_tree(tmp_path, {"cases.csv": table})
    return prepare(inputs, tmp_path / "out", keep_all=True, cases=tmp_path / "cases.csv")


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    for name in ("ann/part1", "ann/part2", "bob/part1", "cy/only", "dee/only2"):
        write_numbered_video(directory / f"{name}.mp4", 6, rate=1)
    return directory


def test_each_subdirectory_is_one_case(tmp_path, videos):
    splits = group_splits("case", prepare(videos, tmp_path / "out", keep_all=True).out)
    assert splits.keys() == {"ann", "bob", "cy", "dee"}
    assert sorted(map(sorted, splits.values())) == [["test"], ["train"], ["train"], ["val"]]


def test_individual_videos_are_split_by_video(tmp_path):
    files = [write_numbered_video(tmp_path / f"{index}.mp4", 5, rate=1) for index in range(3)]
    splits = group_splits("source", prepare(files, tmp_path / "out", keep_all=True).out)
    assert sorted(map(sorted, splits.values())) == [["test"], ["train"], ["val"]]


def test_one_video_is_split_into_blocks_with_gaps(tmp_path):
    video = write_numbered_video(tmp_path / "a.mp4", 300, rate=1)
    result = prepare(video, tmp_path / "out", keep_all=True)
    entries = read_manifest_entries(result.out)
    train, val, test = (
        [entry["time"] for entry in entries if entry["split"] == name]
        for name in ("train", "val", "test")
    )
    assert min(val) - max(train) == min(test) - max(val) == 10
    assert len(open_dataset(result.out).frames) == 300 - result.splits["spare"] == 282


@pytest.mark.parametrize(
    "table",
    [
        "file,case\nann/part1.mp4,1\nann/part2.mp4,2\nbob,1\nonly,3\nonly2.mp4,2\n",
        "\ufeffOur cases;;\r\n\r\nPatient ID;Notes;File name\r\n1;x;ANN\\Part1.MP4\r\n;;\r\n"
        '2;;D:\\ann\\part2.mp4\r\n1;;bob/part1\r\n3;;"only.mp4"\r\n 2 ;; only2\r\n',
        "Video\tCase\nann/part1\t1\nann/part2\t2\nbob/\t1\ncy\t3\ndee\t2",
    ],
)
def test_table_groups_files_into_cases(tmp_path, videos, table):
    dataset = prepare_with_table(tmp_path, videos, table).out
    assert {entry["source"]: entry["case"] for entry in read_manifest_entries(dataset)} == {
        "ann/part1.mp4": "1",
        "ann/part2.mp4": "2",
        "bob/part1.mp4": "1",
        "cy/only.mp4": "3",
        "dee/only2.mp4": "2",
    }
    assert all(len(splits) == 1 for splits in group_splits("case", dataset).values())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,case\nann,1\nbob,2\ncy,3", "no case for .*only2.mp4"),
        ("file,case\nann,1\nann,2", "line 3: ann is already in the case 1"),
        ("file,case,split\nann,1,train\nbob,1,test", "line 3: the case 1 is in two splits"),
        ("ann,1\nbob,2", "needs a header row"),
    ],
)
def test_table_that_could_leak_a_case_is_rejected(tmp_path, videos, table, message):
    with pytest.raises(DataError, match=message):
        prepare_with_table(tmp_path, videos, table)


def test_input_splits_are_kept_and_cross_split_duplicates_reported(tmp_path):
    save_frames(tmp_path / "in/train", [render_scene(index).left for index in range(6)])
    save_frames(tmp_path / "in/test", [render_scene(9).left, render_scene(2).left])
    result = prepare(tmp_path / "in", tmp_path / "out")
    assert result.splits == {"train": 6, "test": 2}
    assert result.near_duplicates == [("images/test/test_001.png", "images/train/002.png")]
    assert "Near-duplicates across splits" in result.report.read_text()


def test_class_subdirectories_are_stratified_across_splits(tmp_path):
    for patient, name in enumerate(("cutting", "suturing")):
        frames = [render_scene(index, patient).left for index in range(10)]
        encode_video(tmp_path / f"in/{name}/a.mp4", frames, rate=1)
    dataset = prepare(tmp_path / "in", tmp_path / "out", subfolders="classes").out
    assert len({(frame.split, frame.category) for frame in open_dataset(dataset).frames}) == 6


def test_patient_column_takes_precedence_over_case(tmp_path, videos, caplog):
    table = (
        "File,Case,Patient ID,Train/Test,Surgeon\nann/part1,1,P-07,Test,x\nann/part2,2,P8,train,x\n"
        "bob,3,p7,,x\ncy,4,P8,,x\ndee,5,P9,,x\n"
    )
    result = prepare_with_table(tmp_path, videos, table)
    assert group_splits("source", result.out) == {
        "ann/part1.mp4": {"test"},
        "bob/part1.mp4": {"test"},
        "ann/part2.mp4": {"train"},
        "cy/only.mp4": {"train"},
        "dee/only2.mp4": {"train"},
    }
    assert (
        "used 'File' as the file, 'Patient ID' as the case, 'Train/Test' as the split. "
        "Not used: 'Case', 'Surgeon'."
    ) in caplog.text


def test_case_column_names_the_directories_if_there_is_no_file_column(tmp_path, videos):
    table = "Case,Patient no.,Cohort\nann,1,training\nbob,1.0,training\ncy,2,test\ndee,3,val\n"
    result = prepare_with_table(tmp_path, videos, table)
    assert group_splits("case", result.out) == {"1": {"train"}, "2": {"test"}, "3": {"val"}}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("ann,1,A,train\nbob,2,A,test", "line 3: the case A is in two splits.*'Patient ID'"),
        ("ann,1,A,\nbob,2,n/a,", "line 3 has no case for .*part1.mp4.*'Patient ID'"),
        ("ann,1,A,yes", "line 2: 'Train/Test' must be train, val or test, not 'yes'"),
        ('ann,1,"A,\nbob,2,B,', "line 2 has a stray quote"),
    ],
)
def test_table_that_could_split_a_patient_is_rejected(tmp_path, videos, rows, message):
    with pytest.raises(DataError, match=message):
        prepare_with_table(tmp_path, videos, f"File,Case,Patient ID,Train/Test\n{rows}")


def test_patient_in_two_input_splits_is_rejected(tmp_path):
    for name in ("train/a.mp4", "test/b.mp4"):
        write_numbered_video(tmp_path / "in" / name, 3, rate=1)
    with pytest.raises(DataError, match="has the case 1 in several splits"):
        prepare_with_table(tmp_path, tmp_path / "in", "file,patient\na,1\nb,1\n")


def test_last_unassigned_case_of_a_table_is_not_split_by_time():
    samples = [
        Sample(Path(case), float(time), split, case=case)
        for case, split in (("a", "train"), ("b", None))
        for time in range(20)
    ]
    assign_splits(samples, {"train": 0.7, "val": 0.15, "test": 0.15}, 0, has_case_table=True)
    assert {(sample.case, sample.split) for sample in samples} == {("a", "train"), ("b", "val")}
