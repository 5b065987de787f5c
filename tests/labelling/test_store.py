import json

import pytest
import yaml

from surgsynth import DataError, OutputError, ParameterError, open_dataset, prepare
from surgsynth.core.types import Box
from surgsynth.io.annotations.yolo import mark_model_labelled
from surgsynth.labelling import store as store_module
from surgsynth.labelling.store import STATE_DIRECTORY, ConflictError, open_store
from tests.helpers import read_tree, write_image, write_tree
from tests.labelling.helpers import BOX, read_boxes, save_boxes

OTHER_BOX = Box("tip", 0.5, 0.25, 1.0, 0.75)
YOLO_LINE = "0 0.750000 0.500000 0.500000 0.500000\n"
VOC = """<annotation><owner>A. Surgeon</owner><size><width>40</width><height>20</height></size>
<object><name>tip</name><bndbox><xmin>20</xmin><ymin>5</ymin><xmax>40</xmax><ymax>15</ymax></bndbox>
</object><object><name>tip</name><difficult>1</difficult>
<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>10</xmax><ymax>5</ymax></bndbox></object></annotation>"""
LABELME = json.dumps({"shapes": [{"label": "tip", "points": [[20, 5], [40, 15], [30, 9]]}]})


def format_coco(**annotation):
    content = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "tip"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [20, 5, 20, 10], **annotation}],
    }
    return json.dumps(content)


@pytest.fixture
def images(tmp_path):
    return write_tree(tmp_path, dict.fromkeys(["a.png", "b.png", "c.png"]))


@pytest.mark.parametrize("directory", ["", "images/", "images/train/", "train/images/", "v1/"])
def test_frames_without_a_label_stay_unlabelled(tmp_path, directory):
    write_tree(tmp_path, {f"{directory}{name}.png": None for name in "abc"})
    with open_store(tmp_path) as store:
        store.add_classes(["needle", "tip"])
        save_boxes(store, 0, [BOX])
        save_boxes(store, 1, [])
    assert read_boxes(tmp_path) == [(BOX,), (), None]


@pytest.mark.parametrize("classes", [[], ["needle", "hook"]])
def test_prepared_dataset_gets_ordinary_yolo_files(tmp_path, classes):
    for index in range(3):
        write_image(tmp_path / f"input/{index}.png", seed=index)
    out = tmp_path / "out"
    prepare(tmp_path / "input", out, keep_all=True, keep_text=True, split="1", classes=classes)
    with open_store(out) as store:
        assert store.classes == classes
        store.add_classes(["tip", " Tip "])
        save_boxes(store, 1, [BOX])
    assert read_boxes(out) == [None, (BOX,), None]
    assert (out / "labels/train/1.txt").read_text().startswith(f"{len(classes)} 0.375")
    assert (out / "classes.txt").read_text().split() == [*classes, "tip"]
    if classes:
        assert yaml.safe_load((out / "data.yaml").read_text())["names"] == [*classes, "tip"]


def test_new_class_keeps_ids_and_yaml_comments(tmp_path):
    config = "# By the lab\nnc: 2\nnames:\n  0: tip\n  1: hook\ntrain: images  # all of them\n"
    files = {"images/a.png": None, "images/b.png": None, "labels/a.txt": YOLO_LINE}
    write_tree(tmp_path, files | {"data.yaml": config, "labels/classes.txt": "tip\n"})
    new_box = BOX._replace(name="nål: <b>")
    with open_store(tmp_path) as store:
        store.add_classes([new_box.name])
        save_boxes(store, 1, [new_box])
    assert read_boxes(tmp_path) == [(OTHER_BOX,), (new_box,)]
    text = (tmp_path / "data.yaml").read_text("utf-8")
    assert "# By the lab" in text
    assert "# all of them" in text
    assert yaml.safe_load(text) == {
        "nc": 3,
        "names": ["tip", "hook", new_box.name],
        "train": "images",
    }


def test_class_ids_without_a_list_keep_their_names(images):
    write_tree(images, {"a.txt": "2" + YOLO_LINE[1:], "b.txt": ""})
    with open_store(images) as store:
        store.add_classes(["tip"])
        save_boxes(store, 1, [BOX, BOX._replace(name="2")])
    assert read_boxes(images) == [
        (OTHER_BOX._replace(name="2"),),
        (BOX, BOX._replace(name="2")),
        (),
    ]


def test_implicitly_empty_frames_stay_empty(tmp_path):
    names = ["train/a.png", "train/b.png", "val/c.png"]
    write_tree(tmp_path, dict.fromkeys(names) | {"train/a.txt": YOLO_LINE, "classes.txt": "tip"})
    with open_store(tmp_path) as store:
        store.add_classes([])
        save_boxes(store, 2, [BOX])
    assert read_boxes(tmp_path) == [(OTHER_BOX,), (), (BOX,)]


def test_declaration_that_would_change_labels_is_reverted(tmp_path):
    """The two images cannot each get a file that states that they are empty."""
    names = ["train/a.png", "train/b.png", "train/c.png", "train/c.jpg", "val/d.png"]
    labels = {"train/a.txt": YOLO_LINE, "train/b.txt": YOLO_LINE, "classes.txt": "tip"}
    original_tree = read_tree(write_tree(tmp_path, dict.fromkeys(names) | labels))
    with open_store(tmp_path) as store, pytest.raises(DataError, match="change existing labels"):
        store.add_classes([])
    assert {p: c for p, c in read_tree(tmp_path).items() if p.name != "lock"} == original_tree


def test_voc_is_edited_in_place_and_backed_up(tmp_path):
    files = {"JPEGImages/a.png": None, "JPEGImages/b.png": None, "Annotations/a.xml": VOC}
    write_tree(tmp_path, files)
    with open_store(tmp_path) as store:
        store.add_classes([])
        for index, boxes in ((0, []), (0, [BOX]), (1, [OTHER_BOX])):
            save_boxes(store, index, boxes)
    assert read_boxes(tmp_path) == [(BOX,), (OTHER_BOX,)]
    assert open_dataset(tmp_path)[0].ignored_boxes == (Box("tip", 0, 0, 0.25, 0.25),)
    assert (tmp_path / "Annotations/b.xml").exists()
    assert (tmp_path / STATE_DIRECTORY / "originals/Annotations/a.xml").read_text() == VOC


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"coco.json": format_coco()}, "coco.json"),
        ({"a.json": LABELME}, "a.json"),
        ({"a.txt": "0 0.5 0.25 1 0.25 1 0.75"}, "shapes other than boxes"),
        ({"a.txt": "0 0.75 0.5 0.5 0.5 0.6 0.6 2"}, "shapes other than boxes"),
        ({"a.txt": YOLO_LINE, "a.xml": VOC}, "a.xml"),
        ({"a.tiff": None}, "Another image"),
        ({"a.xml": "<camera/>", "b.xml": VOC}, "belongs to another file"),
    ],
)
def test_labels_that_cannot_be_rewritten_are_read_only(images, files, reason):
    write_tree(images, files | {"data.yaml": "names: [tip]\nfully_labelled: false"})
    with open_store(images) as store:
        store.add_classes([])
        original_tree = read_tree(images)
        with pytest.raises(ParameterError, match=reason):
            save_boxes(store, 0, [BOX])
        assert read_tree(images) == original_tree
        expected = [*read_boxes(images)[:-1], (BOX,)]
        save_boxes(store, len(expected) - 1, [BOX])
    assert read_boxes(images) == expected


def test_confirming_overrides_a_models_coco_file_with_a_note(images):
    write_tree(images, {"coco.json": format_coco(score=0.6)})
    with open_store(images) as store:
        store.add_classes([])
        assert store.read_frame(0).status == "pending"
        save_boxes(store, 0, [])
    dataset = open_dataset(images)
    assert (dataset[0].boxes, dataset[0].model_labelled) == ((), False)
    assert "Overridden label files" in dataset.describe()


def test_confirmed_empty_frame_among_model_labels_is_a_persons(images):
    model_text = mark_model_labelled(YOLO_LINE)
    write_tree(
        images, {"a.txt": model_text, "b.txt": model_text, "c.txt": "", "classes.txt": "tip"}
    )
    with open_store(images) as store:
        store.add_classes([])
        save_boxes(store, 0, [BOX])
        save_boxes(store, 0, [], "pending")
        save_boxes(store, 1, [])
    assert (images / "a.txt").read_text() == model_text
    assert [frame.model_labelled for frame in open_dataset(images)] == [True, False, True]


def test_confirmed_empty_frame_in_a_bulk_export_is_empty(tmp_path):
    files = {f"obj_train_data/{name}": None for name in ("a.png", "b.png", "c.png")}
    files |= {"obj_train_data/a.txt": YOLO_LINE, "obj_train_data/b.txt": "", "obj.names": "tip"}
    with open_store(write_tree(tmp_path, files)) as store:
        store.add_classes([])
        save_boxes(store, 1, [])
    assert read_boxes(tmp_path) == [(OTHER_BOX,), (), None]


def test_drafts_and_skips_outlast_the_command(images):
    with open_store(images) as store:
        store.add_classes(["tip"])
        for index, status in enumerate(["draft", "skipped", "confirmed"]):
            save_boxes(store, index, [BOX], status)
    assert read_boxes(images) == [(BOX,), None, (BOX,)]
    with open_store(images) as store:
        store.add_classes([])
        assert store.get_statuses() == ["draft", "skipped", "confirmed"]
        save_boxes(store, 0, [], "skipped")
        with pytest.raises(ParameterError, match="stays labelled"):
            save_boxes(store, 2, [], "skipped")
    assert read_boxes(images) == [None, None, (BOX,)]


def test_stale_version_conflicts_unless_the_save_is_a_retry(images):
    with open_store(images) as store:
        store.add_classes(["tip"])
        version = save_boxes(store, 0, [BOX], "draft").version
        for _ in range(2):
            store.save_frame(0, version, "confirmed", (BOX,))
        for status in ("confirmed", "skipped"):
            with pytest.raises(ConflictError):
                store.save_frame(0, version, status, (OTHER_BOX,))
    assert read_boxes(images)[0] == (BOX,)


def test_edit_by_another_program_is_read_and_not_overwritten(images):
    with open_store(images) as store:
        store.add_classes(["tip"])
        version = store.read_frame(0).version
        write_tree(images, {"a.txt": YOLO_LINE})
        with pytest.raises(ConflictError):
            store.save_frame(0, version, "confirmed", (BOX,))
        assert store.read_frame(0).frame.boxes == (OTHER_BOX,)


def test_failed_write_keeps_the_previous_labels(images, monkeypatch):
    def raise_disk_full(path, content):
        raise OSError(28, "No space left on device")

    with open_store(images) as store:
        store.add_classes(["tip"])
        state = save_boxes(store, 0, [BOX])
        monkeypatch.setattr(store_module, "write_atomically", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            save_boxes(store, 0, [OTHER_BOX])
        assert store.read_frame(0) == state


def test_second_command_is_refused(images):
    with open_store(images), pytest.raises(OutputError, match="Another label"), open_store(images):
        pass
