import json

import numpy as np
import pytest
from PIL import Image

from surgsynth import SurgsynthError, open_dataset
from tests.helpers import write_tree

TIP = ("tip", 0.25, 0.25, 0.75, 0.75)
YOLO = "0 0.5 0.5 0.5 0.5\n"
VOC = """<annotation><size><width>40</width><height>20</height></size><object><name>tip</name>
<bndbox><xmin>10</xmin><ymin>5</ymin><xmax>30</xmax><ymax>15</ymax></bndbox></object></annotation>"""


def make_coco_json(name):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": name, "width": 40, "height": 20}],
            "categories": [{"id": 0, "name": "tools"}, {"id": 3, "name": "tip"}],
            "annotations": [{"id": 1, "image_id": 7, "category_id": 3, "bbox": [10, 5, 20, 10]}],
        }
    )


def make_cvat_xml(*names):
    box = '<box label="tip" xtl="10" ytl="5" xbr="30" ybr="15"/>'
    images = [f'<image name="{name}" width="40" height="20">{box}</image>' for name in names]
    return f"<annotations>{''.join(images)}</annotations>"


def make_ultralytics_files(data_yaml, name="data.yaml"):
    return {
        name: data_yaml,
        "images/train/a.jpg": None,
        "images/val/b.jpg": None,
        "labels/train/a.txt": YOLO,
        "labels/val/b.txt": YOLO,
    }


LAYOUTS = {
    "ultralytics": make_ultralytics_files(
        "train: images/train\nval: images/val\ntest:\nnames: {0: tip}"
    ),
    "ultralytics, moved from another machine": make_ultralytics_files(
        "path: /home/lab/set\ntrain: D:\\set\\images\\train\nval: [images/val]\nnames: [tip]",
        name="tips.yaml",
    ),
    "ultralytics, with lists": make_ultralytics_files("train: a.txt\nval: b.txt\nnames: [tip]")
    | {"a.txt": "./images/train/a.jpg\r\n\r\n", "b.txt": "data/images/val/b.jpg"},
    "ultralytics, with lists in a subdirectory": make_ultralytics_files(
        "train: meta/a.txt\nval: meta/b.txt\nnames: [tip]"
    )
    | {"meta/a.txt": "images/train/a.jpg", "meta/b.txt": "images/val/b.jpg"},
    "ultralytics, below a path from another machine": {
        f"datasets/{name}" if "/" in name else name: content
        for name, content in make_ultralytics_files(
            "path: /content/project/datasets\ntrain: images/train\nval: images/val\nnames: [tip]"
        ).items()
    },
    "roboflow yolo": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        "nc: 1\nnames: ['tip']",
        "README.roboflow.txt": "Exported.",
        "train/images/a.jpg": None,
        "train/labels/a.txt": YOLO,
        "valid/images/b.jpg": None,
        "valid/labels/b.txt": YOLO,
    },
    "labelimg yolo, class ids per directory": {
        "Train/a.JPG": None,
        "Train/A.TXT": YOLO,
        "Train/classes.txt": "tip\r\nneedle\r\n",
        "Validation/b.png": None,
        "Validation/b.txt": "1 0.5 0.5 0.5 0.5",
        "Validation/classes.txt": "\ufeffneedle\ntip",
    },
    "cvat yolo": {
        "obj.names": "tip",
        "train.txt": "data/obj_train_data/a.png",
        "Validation.txt": "data/obj_Validation_data/b.png",
        "obj_train_data/a.png": None,
        "obj_train_data/a.txt": YOLO,
        "obj_Validation_data/b.png": None,
        "obj_Validation_data/b.txt": YOLO,
    },
    "pascal voc": {
        "VOC2007/JPEGImages/a.jpg": None,
        "VOC2007/JPEGImages/b.jpg": None,
        "VOC2007/SegmentationClass/a.png": None,
        "VOC2007/Annotations/a.xml": VOC,
        "VOC2007/Annotations/b.xml": VOC,
        "VOC2007/ImageSets/Main/trainval.txt": "a\nb\n",
        "VOC2007/ImageSets/Main/val.txt": "b\n",
        "VOC2007/ImageSets/Main/tip_train.txt": "a 1\n",
    },
    "voc beside the images": {
        "train/v1/a.jpg": None,
        "train/v1/a.xml": VOC,
        "valid/v2/b.jpg": None,
        "valid/v2/b.xml": VOC.replace("40", "0").replace("20", "0"),
    },
    "coco": {
        "train2017/a.jpg": None,
        "val2017/b.jpg": None,
        "annotations/instances_train2017.json": make_coco_json("a.jpg"),
        "annotations/captions_train2017.json": make_coco_json("a.jpg").replace("bbox", "caption"),
        "annotations/instances_val2017.json": make_coco_json("b.jpg"),
    },
    "cvat coco": {
        "images/a.jpg": None,
        "images/b.jpg": None,
        "annotations/instances_Train.json": make_coco_json("a.jpg"),
        "annotations/instances_Validation.json": make_coco_json("C:\\frames\\b.jpg"),
    },
    "roboflow coco": {
        "train/a.jpg": None,
        "train/_annotations.coco.json": make_coco_json("a.jpg"),
        "valid/b.jpg": None,
        "valid/_annotations.coco.json": make_coco_json("b.jpg"),
    },
    "cvat for images": {
        "images/train/a.jpg": None,
        "images/val/b.jpg": None,
        "annotations.xml": make_cvat_xml("a.jpg", "b.jpg"),
    },
}


def summarize_frames(dataset):
    return sorted((frame.path.stem, frame.split, frame.boxes) for frame in dataset.frames)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_frames(tmp_path, layout):
    dataset = open_dataset(write_tree(tmp_path, LAYOUTS[layout]))
    assert summarize_frames(dataset) == [("a", "train", (TIP,)), ("b", "val", (TIP,))]


@pytest.mark.parametrize(
    ("layout", "subdirectory"), [("ultralytics", "images/val"), ("roboflow yolo", "valid")]
)
def test_one_split_opened_alone_keeps_its_labels_and_names(tmp_path, layout, subdirectory):
    write_tree(tmp_path, LAYOUTS[layout])
    assert summarize_frames(open_dataset(tmp_path / subdirectory)) == [("b", "train", (TIP,))]


def test_dataset_is_a_sequence_of_loadable_frames(tmp_path):
    dataset = open_dataset(write_tree(tmp_path, LAYOUTS["ultralytics"]))
    assert len(dataset) == 2
    assert tuple(dataset) == dataset[:] == (dataset[0], dataset[-1]) == dataset.frames
    image = dataset[0].load_image()
    assert (image.shape, image.dtype) == ((20, 40, 3), np.uint8)
    assert np.array_equal(image, Image.open(dataset[0].path).convert("RGB"))


def test_data_yaml_opens_directly(tmp_path):
    write_tree(tmp_path, LAYOUTS["ultralytics"])
    assert open_dataset(tmp_path / "data.yaml").frames == open_dataset(tmp_path).frames


def test_coco_splits_may_reuse_a_file_name(tmp_path):
    files = {
        "train/1.jpg": None,
        "test/1.jpg": None,
        "annotations/train.json": make_coco_json("1.jpg"),
        "annotations/test.json": make_coco_json("1.jpg").replace('"tip"', '"needle"'),
    }
    frames = open_dataset(write_tree(tmp_path, files)).frames
    assert {frame.split: frame.boxes[0].name for frame in frames} == {
        "train": "tip",
        "test": "needle",
    }


def test_subdirectories_are_categories_and_system_files_are_ignored(tmp_path):
    files = {"knot/a.png": None, "Nähen/day 1/b.BMP": None, "test2/c.jpeg": None}
    system_files = {
        "knot/._a.png": "x",
        "Thumbs.db": "x",
        "__MACOSX/knot/a.png": "x",
        "notes.json": "{",
    }
    frames = open_dataset(write_tree(tmp_path, files | system_files)).frames
    assert [(frame.category, frame.split) for frame in frames] == [
        ("Nähen", "train"),
        ("knot", "train"),
        ("test2", "train"),
    ]


def test_directory_called_training_does_not_exclude_its_siblings(tmp_path):
    dataset = open_dataset(write_tree(tmp_path, {"training/a.png": None, "case 1/b.png": None}))
    assert (len(dataset.frames), dataset.has_splits) == (2, False)


def test_masks_beside_their_frames_are_excluded(tmp_path):
    frames = ["1_endo.png", "img_2.jpg", "mask_fitting.png"]
    masks = ["1_endo_mask.png", "1_endo_color_mask.png", "mask_2.png", "gt_img_2.png"]
    dataset = open_dataset(write_tree(tmp_path, dict.fromkeys([*frames, *masks])))
    assert [frame.path.name for frame in dataset.frames] == frames


def test_symlink_cycle_is_read_once(tmp_path):
    write_tree(tmp_path, {"a.png": None})
    (tmp_path / "again").symlink_to(tmp_path)
    assert len(open_dataset(tmp_path).frames) == 1


def test_images_outside_the_splits_are_not_trained_on(tmp_path):
    dataset = open_dataset(write_tree(tmp_path, LAYOUTS["ultralytics"] | {"images/x/c.jpg": None}))
    assert [frame.path.stem for frame in dataset.split("train")] == ["a"]
    assert "1 images are in no split" in dataset.describe()


def test_validation_directory_inside_the_training_directory_stays_held_out(tmp_path):
    write_tree(tmp_path, make_ultralytics_files("train: images\nval: images/val\nnames: [tip]"))
    assert [frame.split for frame in open_dataset(tmp_path).frames] == ["train", "val"]


def test_test_directory_that_data_yaml_omits_is_still_held_out(tmp_path):
    files = make_ultralytics_files("train: images\nnames: [tip]") | {"images/test/c.jpg": None}
    frames = open_dataset(write_tree(tmp_path, files)).frames
    assert {frame.path.stem: frame.split for frame in frames} == {
        "a": "train",
        "b": "val",
        "c": "test",
    }


def test_directory_listed_for_both_splits_is_training_data(tmp_path):
    write_tree(
        tmp_path, make_ultralytics_files("train: images/train\nval: images/train\nnames: [tip]")
    )
    dataset = open_dataset(tmp_path)
    assert summarize_frames(dataset) == [("a", "train", (TIP,))]
    assert "not held out" in dataset.describe()


def test_missing_label_file_follows_the_format_convention(tmp_path):
    yolo = open_dataset(write_tree(tmp_path / "y", {"a.png": None, "a.txt": YOLO, "b.png": None}))
    voc = open_dataset(write_tree(tmp_path / "v", {"a.png": None, "a.xml": VOC, "b.png": None}))
    assert (yolo.frames[1].boxes, voc.frames[1].boxes) == ((), None)
    assert "1 frames have no label file" in yolo.describe()
    assert "1 frames are not labelled" in voc.describe()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": "x"}, "holds no images"),
        ({"a.png": None, "b.png": "text"}, r"b\.png is not a readable image"),
        ({"a.png": None, "a.xml": "<annotation>"}, r"a\.xml is not well-formed XML.*line 1"),
        ({"a.png": None, "a.xml": VOC.replace(">5<", "><")}, r"a\.xml, object 1, ymin"),
        ({"a.png": None, "c.json": make_coco_json("a.png")[:-9]}, r"c\.json is not valid COCO"),
        (
            {"a.png": None, "c.json": make_coco_json("a.png").replace('"id": 3', '"id": 4')},
            "no category",
        ),
        ({"x/a.png": None, "y/a.png": None, "c.json": make_coco_json("a.png")}, "which could be"),
        (make_ultralytics_files("train: [\n"), r"data\.yaml is not a valid dataset file"),
        (make_ultralytics_files("train: gone\nnames: [tip]"), "gone, does not exist"),
        ({"a.png": None, "a.txt": b"\0\1\0\0\xff"}, r"a\.txt is not UTF-8"),
        (
            {"manifest.json": '{"format": "surgsynth-dataset", "version": 99}'},
            "version 99.*Upgrade",
        ),
    ],
)
def test_invalid_input_error_includes_the_cause(tmp_path, files, message):
    with pytest.raises(SurgsynthError, match=message):
        open_dataset(write_tree(tmp_path, files))
