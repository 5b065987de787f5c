"""Resolution of each frame's label state from all the files that refer to it."""

import shutil

import numpy as np
import pytest
import yaml

from surgsynth import open_dataset, prepare
from surgsynth.core.size import Size
from surgsynth.core.types import Box, Frame, SyntheticOrigin
from surgsynth.data.labelled_frames import require_boxes
from surgsynth.errors import DataError, SurgsynthError
from surgsynth.io.annotations.writer import LABEL_FORMATS, write_labels, write_ultralytics
from surgsynth.io.image_writer import write_image
from surgsynth.utils.filesystem import stage_directory
from tests.helpers import write_tree
from tests.io.annotations.exports import CVAT_BOX, TIP, VOC, YOLO, make_coco

LABELIMG_CLASSES = "dog\nperson\ncat\ntv\ncar\nmeatballs\nright\nleft\n"
NAMES = ("a", "b", "c", "d")
IMAGES = {f"{name}.png": None for name in NAMES}
DIFFICULT_VOC = VOC.replace("</name>", "</name><difficult>1</difficult>")


def read_boxes(directory):
    return [frame.boxes for frame in open_dataset(directory).frames]


def make_listing(**shapes):
    images = (
        f'<image name="{name}.png" width="40" height="20">{shapes.get(name, "")}</image>'
        for name in NAMES
    )
    return f"<annotations>{''.join(images)}</annotations>"


def write_predictions(directory, label_format, image_directory, **boxes):
    frames = [
        Frame(image_directory / f"{name}.png", Size(40, 20), boxes=value, model_labelled=True)
        for name, value in boxes.items()
    ]
    write_labels(label_format, directory, image_directory, frames, ["tip"])


def run_prepare(directory, **options):
    return prepare(directory / "in", directory / "out", keep_all=True, split="100", **options).out


@pytest.fixture(scope="module")
def prepared_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prepared")
    write_tree(directory / "in", IMAGES)
    return run_prepare(directory)


@pytest.fixture
def prepared_directory(tmp_path, prepared_template):
    """A copy without hidden files, like that of a file manager."""
    return shutil.copytree(
        prepared_template, tmp_path / "copy", ignore=shutil.ignore_patterns(".*")
    )


@pytest.mark.parametrize(
    "files",
    [
        {"annotations.xml": make_listing(a=CVAT_BOX, b=CVAT_BOX, c=CVAT_BOX)},
        {f"images/train/{name}.txt": YOLO for name in "abc"} | {"classes.txt": "tip"},
        {f"labels/val/{name}.txt": YOLO * (name != "d") for name in NAMES}
        | {"data.yaml": "names: {0: tip}\nval: val.txt", "val.txt": "data/images/val/a.png"},
        {f"obj_train_data/{name}.txt": YOLO * (name != "d") for name in NAMES}
        | {"obj.names": "tip"},
        {f"Annotations/{name}.xml": VOC for name in "abc"}
        | {"d.xml": "<annotation><source><annotation>Unknown</annotation></source></annotation>"},
    ],
    ids=["cvat", "labelimg", "cvat ultralytics", "cvat yolo", "cvat voc"],
)
def test_unvisited_frame_of_prepared_dataset_is_unlabelled(prepared_directory, files):
    expected = [(TIP,), (TIP,), (TIP,), None]
    assert read_boxes(write_tree(prepared_directory, files)) == expected
    (prepared_directory / "manifest.json").unlink()
    assert read_boxes(prepared_directory) == expected


def test_split_of_prepared_dataset_opened_alone_keeps_unlabelled_frames(prepared_directory):
    write_tree(prepared_directory, {f"images/train/{name}.txt": YOLO for name in "abc"})
    assert read_boxes(prepared_directory / "images/train")[3] is None


def test_empty_frames_are_declared_by_tag_file_or_setting(prepared_directory):
    listing = make_listing(a=CVAT_BOX, b='<tag label="empty"/>')
    write_tree(prepared_directory, {"annotations.xml": listing, "images/train/c.txt": ""})
    assert read_boxes(prepared_directory) == [(TIP,), (), (), None]
    assert (
        read_boxes(write_tree(prepared_directory, {"data.yaml": "fully_labelled: [val]"}))[3]
        is None
    )
    assert (
        read_boxes(write_tree(prepared_directory, {"data.yaml": "fully_labelled: true"}))[3] == ()
    )


@pytest.mark.parametrize(
    "files", [{"a.txt": YOLO, "classes.txt": "tip"}, {"x.xml": make_listing(a=CVAT_BOX)}]
)
def test_mostly_empty_dataset_requires_a_declaration(tmp_path, files):
    dataset = open_dataset(write_tree(tmp_path, IMAGES | files))
    with pytest.raises(SurgsynthError, match=r"3 of 4 train frames.*fully_labelled: true"):
        require_boxes(dataset)
    for value, frame_count in (("true", 4), ("false", 1)):
        write_tree(tmp_path, {"data.yaml": f"fully_labelled: {value}"})
        assert len(require_boxes(open_dataset(tmp_path))) == frame_count


@pytest.mark.parametrize(
    "files",
    [
        {"round1.json": make_coco(), "round2.json": make_coco(bbox=[1, 1, 9, 9])},
        {"old.json": make_coco(), "a.txt": "0 .2 .2 .1 .1"},
        {"a.xml": VOC, "labels/a.xml": VOC.replace("tip", "hook")},
    ],
)
def test_conflicting_files_are_both_named(tmp_path, files):
    write_tree(tmp_path / "in", {"a.png": None} | files)
    for run in (lambda: open_dataset(tmp_path / "in"), lambda: run_prepare(tmp_path)):
        with pytest.raises(SurgsynthError, match="different boxes") as error:
            run()
        assert all(str(tmp_path / "in" / name) in str(error.value) for name in files)


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": ""},
        {"x.xml": make_listing(b=CVAT_BOX)},
        {"a.txt": "0 .51 .5 .5 .5", "classes.txt": "tip"},
    ],
    ids=["empty file", "empty listing", "same boxes"],
)
def test_compatible_files_yield_the_boxes(tmp_path, files):
    (boxes,) = read_boxes(write_tree(tmp_path, {"a.png": None, "a.xml": VOC} | files))
    assert [tuple(box) for box in boxes] == [pytest.approx(TIP, abs=0.011)]


def test_record_of_missing_image_does_not_label_another_with_the_same_name(tmp_path):
    files = {"v1/a.png": None, "v1/x.json": make_coco(), "v2/b.png": None}
    files["v2/x.json"] = make_coco(bbox=[1, 1, 9, 9])
    assert read_boxes(write_tree(tmp_path, files))[0] == (TIP,)


def test_contradicting_class_list_is_rejected(tmp_path):
    files = {"images/train/a.png": None, "labels/train/a.txt": YOLO}
    files["data.yaml"] = "train: images/train\nnames: [left, right]"
    write_tree(tmp_path, files | {"labels/train/classes.txt": "right\nleft"})
    with pytest.raises(DataError, match=r"'right' in .*classes\.txt.*'left' in .*data\.yaml"):
        open_dataset(tmp_path)


def test_labelimg_example_classes_are_rejected_in_prepared_dataset(prepared_directory):
    write_tree(prepared_directory / "images/train", {"a.txt": "6 .5 .5 .5 .5"})
    write_tree(prepared_directory / "images/train", {"classes.txt": LABELIMG_CLASSES})
    with pytest.raises(DataError, match="LabelImg's example classes"):
        open_dataset(prepared_directory)
    assert (
        read_boxes(write_tree(prepared_directory, {"classes.txt": LABELIMG_CLASSES}))[0][0].name
        == "right"
    )


def test_class_spellings_are_unified_and_untrained_class_is_named(tmp_path):
    names = {"train/a": "nål", "train/b": "nål", "val/c": "Na\u030al\xa0", "test/d": "hook"}
    for stem, name in names.items():
        files = {f"{stem}.png": None, f"{stem}.json": make_coco(f"{stem}.png").replace("tip", name)}
        write_tree(tmp_path, files)
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("hook", "nål")
    assert dataset.split("val")[0].boxes[0].name == "nål"
    assert "no training box: hook." in dataset.describe()


@pytest.mark.parametrize("files", [{"a.xml": DIFFICULT_VOC}, {"x.json": make_coco(iscrowd=1)}])
def test_ignored_regions_are_preserved_by_prepare_and_export(tmp_path, files):
    write_tree(tmp_path / "in", {"a.png": None} | files)
    output_directory = run_prepare(tmp_path, export=["voc", "coco"])
    directories = [tmp_path / "in", output_directory]
    for name in ("voc", "coco"):
        shutil.copytree(output_directory / "images", tmp_path / name / "images")
        shutil.copytree(output_directory / "exports" / name, tmp_path / name / "annotations")
        directories.append(tmp_path / name)
    for directory in directories:
        (frame,) = open_dataset(directory).frames
        assert (frame.boxes, frame.ignored_boxes) == ((), (TIP,))


@pytest.mark.parametrize("label_format", LABEL_FORMATS)
def test_predictions_are_model_labelled_until_edited_or_confirmed(tmp_path, label_format):
    def read_flags(directory):
        return [frame.model_labelled for frame in open_dataset(directory).frames]

    directory = write_tree(tmp_path / "in", {"a.png": None, "b.png": None, "c.png": None})
    write_predictions(directory, label_format, directory, a=(Box(*TIP),), b=(Box(*TIP),), c=())
    assert read_boxes(directory) == [(TIP,), (TIP,), ()]
    assert read_flags(directory) == read_flags(run_prepare(tmp_path)) == [True, True, True]

    name, old_text, new_text = {
        "yolo": ("a.txt", "0.500000", "0.400000"),
        "voc": ("a.xml", "<xmin>10", "<xmin>12"),
        "coco": ("instances_train.json", "[10.0", "[12.0"),
    }[label_format]
    write_tree(directory, {name: (directory / name).read_text().replace(old_text, new_text, 1)})
    assert read_flags(directory) == [False, True, True]
    assert not any(read_flags(write_tree(directory, {"data.yaml": "confirmed: true"})))


def test_yolo_checksum_is_valid_yolo_and_tolerates_crlf(tmp_path):
    write_tree(tmp_path, {"a.png": None})
    write_predictions(tmp_path, "yolo", tmp_path, a=(Box("tip", 0, 0, 1, 1),))
    text = (tmp_path / "a.txt").read_text()
    assert np.array(text.strip().split(" "), np.float32).tolist() == [0, 0.5, 0.5, 1, 1]
    write_tree(tmp_path, {"a.txt": text.replace("\n", "\r\n")})
    assert open_dataset(tmp_path).frames[0].model_labelled


def test_person_labels_override_model_labels(tmp_path):
    write_tree(tmp_path, {"a.png": None, "a.xml": VOC})
    write_predictions(tmp_path, "coco", tmp_path, a=(Box("tip", 0, 0, 0.5, 0.5),))
    (frame,) = open_dataset(tmp_path).frames
    assert (frame.boxes, frame.model_labelled) == ((TIP,), False)


def test_output_directory_is_excluded_from_the_enclosing_dataset(tmp_path):
    write_tree(tmp_path, {"a.png": None, "a.xml": VOC})
    with stage_directory(tmp_path / "detections") as directory:
        write_tree(directory, {"coco/x.json": make_coco(bbox=[1, 1, 9, 9]), "overlays/z.png": None})
    dataset = open_dataset(tmp_path)
    assert [frame.boxes for frame in dataset.frames] == [(TIP,)]
    assert "outputs: detections" in dataset.describe()


def test_synthetic_image_is_excluded_only_among_real_frames(tmp_path):
    origin = SyntheticOrigin("model", 3, real_pixels=True)
    write_image(tmp_path / "translated.png", np.zeros((20, 40, 3), np.uint8), origin)
    assert [frame.origin for frame in open_dataset(tmp_path).frames] == [origin]
    dataset = open_dataset(write_tree(tmp_path, {"a.png": None}))
    assert [frame.path.name for frame in dataset.frames] == ["a.png"]
    assert "translated.png" in dataset.describe()


def test_data_yaml_names_only_known_classes(tmp_path, prepared_directory):
    assert not (prepared_directory / "data.yaml").exists()
    labels = {"a.txt": YOLO, "b.txt": "1 .5 .5 .5 .5", "classes.txt": "left\nright"}
    write_tree(prepared_directory / "images/train", labels)
    output_directory = prepare(prepared_directory, tmp_path / "again", keep_all=True).out
    assert yaml.safe_load((output_directory / "data.yaml").read_text())["names"] == [
        "left",
        "right",
    ]


def test_data_yaml_without_validation_split_lists_disjoint_frames(tmp_path):
    write_tree(tmp_path / "images", IMAGES)
    frames = [Frame(tmp_path / "images" / name, Size(40, 20), boxes=()) for name in IMAGES]
    write_ultralytics(tmp_path, frames, ["tip"])
    entries = yaml.safe_load((tmp_path / "data.yaml").read_text())
    train, val = ((tmp_path / entries[split]).read_text().split() for split in ("train", "val"))
    assert (train, val) == ([f"./images/{name}.png" for name in "abc"], ["./images/d.png"])
    assert len(open_dataset(tmp_path).split("train")) == 4
