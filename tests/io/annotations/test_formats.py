"""Reading of each labelling tool's exports."""

import json

import pytest

from surgsynth import open_dataset
from surgsynth.data.dataset import open_images
from surgsynth.errors import DataError, SurgsynthError
from tests.helpers import write_tree
from tests.io.annotations.exports import (
    EXPORTS,
    REGION,
    TIP,
    VOC,
    YOLO,
    make_coco,
    make_cvat,
    make_submission,
    make_tasks,
    make_track,
    make_zip,
)


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_yields_the_same_box(tmp_path, name):
    (frame,) = open_dataset(write_tree(tmp_path, {"a.png": None} | EXPORTS[name])).frames
    assert [tuple(box) for box in frame.boxes] == [pytest.approx(TIP)]
    assert not frame.model_labelled


def test_cvat_track_labels_only_the_frames_where_it_is_inside(tmp_path):
    boxes = "".join(
        f'<box frame="{index}" outside="{index // 4}" xtl="10" ytl="5" xbr="30" ybr="15"/>'
        for index in (0, 2, 4)
    )
    files = {f"images/frame_{index:06d}.PNG": None for index in (0, 2, 4)}
    files["annotations.xml"] = f'<annotations><track label="tip">{boxes}</track></annotations>'
    frames = open_dataset(write_tree(tmp_path, files)).frames
    assert [frame.boxes for frame in frames] == [(TIP,), (TIP,), ()]


def write_video_export(directory, tracks, frame_indices=range(6), is_json_min=False):
    url = "/data/upload/3/0a1b2c3d-case1.mp4"
    if is_json_min:
        content = json.dumps([{"video": url, "box": tracks}])
    else:
        content = make_tasks(make_submission(*tracks), url=url)
    files = {f"case1_{index:06d}.png": None for index in frame_indices}
    return write_tree(directory, files | {"x.json": content})


@pytest.mark.parametrize("is_json_min", [False, True])
def test_label_studio_track_is_interpolated_while_enabled(tmp_path, is_json_min):
    track = make_track({"frame": 1, "x": 0}, {"frame": 3, "x": 50, "enabled": False}, {"frame": 5})
    frames = open_dataset(write_video_export(tmp_path, [track], is_json_min=is_json_min)).frames
    x1_values = [[box.x1 for box in frame.boxes] for frame in frames]
    assert x1_values == [[0], [0.25], [0.5], [], [0.25], [0.25]]
    assert frames[1].boxes == (TIP,)


def test_frame_with_rotated_label_studio_track_is_unlabelled(tmp_path):
    tracks = [make_track({"frame": 1}), make_track({"frame": 6, "rotation": 30})]
    dataset = open_dataset(write_video_export(tmp_path, tracks))
    assert [frame.boxes for frame in dataset.frames] == 5 * [(TIP,)] + [None]
    assert "1 rotated video rectangle" in dataset.describe()


@pytest.mark.parametrize("frame_indices", [range(8), range(4), range(1, 7)])
def test_label_studio_tracks_require_matching_frame_indices(tmp_path, frame_indices):
    dataset = open_dataset(write_video_export(tmp_path, [make_track({"frame": 1})], frame_indices))
    assert all(frame.boxes is None for frame in dataset.frames)
    assert "x.json, because its tracks require 6 images named case1_000000" in dataset.describe()


@pytest.mark.parametrize(
    ("content", "boxes", "model_labelled"),
    [
        (make_tasks(make_submission()), (), False),
        (make_tasks(), None, False),
        (make_tasks(make_submission(REGION, was_cancelled=True)), None, False),
        (make_tasks(predictions=[make_submission(REGION)]), (TIP,), True),
        (make_tasks(make_submission({"x": 5, "y": 5, "width": 1})), None, False),
        (make_tasks(make_submission({"choices": ["smoke"]})), None, False),
        (make_coco(score=0.8), (TIP,), True),
    ],
    ids=[
        "submitted empty",
        "unvisited",
        "cancelled",
        "prediction",
        "keypoint",
        "choice",
        "coco score",
    ],
)
def test_record_state(tmp_path, content, boxes, model_labelled):
    (frame,) = open_dataset(write_tree(tmp_path, {"a.png": None, "x.json": content})).frames
    assert (frame.boxes, frame.model_labelled) == (boxes, model_labelled)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("export.zip", make_zip(), "Unpack it"),
        ("labels/b.txt", YOLO, "no image has that name"),
        ("b.xml", VOC, "no image has that name"),
        ("x.json", make_coco("b.png"), "do not exist: b.png"),
        ("x.json", make_coco(image_id=99), "image id 99"),
        ("x.csv", "file,xmin,ymin,xmax,ymax\n", "format is not supported"),
        ("labelTxt/a.txt", "1 1 9 1 9 9 1 9 tip 0", "not YOLO"),
        ("_classes.csv", "filename, knot, needle\na.png, 1, 0\n", "image classes"),
        ("_annotations.txt", "a.png 10,5,30,15,0\n", "format is not supported"),
        ("gt/gt.txt", "1,2,10.0,5.0,20.0,10.0,1,1,1.0\n", "format is not supported"),
        (
            "x.xml",
            "<annotations><meta><project><tasks><task/><task/></tasks></project></meta>"
            "<track/></annotations>",
            "Export each task separately",
        ),
        ("a.json", "", "not valid JSON"),
        ("x.xml", make_cvat('<polyline label="tip" points="1,1;9,9"/>'), "1 polyline"),
    ],
    ids=lambda value: value[:8],  # later bytes of a ZIP file hold the current time
)
def test_unread_label_file_is_named_with_the_reason(tmp_path, name, content, reason):
    dataset = open_dataset(write_tree(tmp_path, {"a.png": None, name: content}))
    assert not dataset.frames[0].boxes
    assert any(name in note.replace("\\", "/") and reason in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_coco(bbox=[0.25, 0.25, 0.5, 0.5]), "fractions of the image"),
        (make_coco()[:40].encode("utf-16"), "not valid COCO"),
        (
            make_tasks(make_submission(REGION), make_submission(REGION | {"x": 0})),
            "different boxes",
        ),
    ],
    ids=["fractions", "truncated", "two annotators"],
)
def test_ambiguous_file_is_rejected(tmp_path, content, message):
    with pytest.raises(DataError, match=message) as error:
        open_dataset(write_tree(tmp_path, {"a.png": None, "x.json": content}))
    assert "x.json" in str(error.value)


def test_archive_as_dataset_is_rejected_with_the_fix(tmp_path):
    with pytest.raises(SurgsynthError, match="Unpack it"):
        open_dataset(write_tree(tmp_path, {"x.zip": make_zip()}) / "x.zip")


def test_invalid_record_affects_only_its_image(tmp_path):
    content = json.loads(make_coco())
    content["images"].append({"id": 8, "file_name": "b.png"})
    content["annotations"].append({"image_id": 8, "category_id": 3, "bbox": [1, 2, None]})
    write_tree(tmp_path, {"a.png": None, "b.png": None, "x.json": json.dumps(content)})
    errors = {}
    assert [frame.boxes for frame in open_images(tmp_path, None, errors).frames] == [(TIP,)]
    assert "x.json, annotation 2" in errors[tmp_path / "b.png"]
