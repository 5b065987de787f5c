import json
import shutil
import signal
import subprocess

import numpy as np
import pytest
import yaml
from PIL import Image
from pydicom import uid

from surgsynth import DataError, ParameterError, generate, open_dataset, prepare
from surgsynth.core.stereo import LAYOUTS, MONO, View
from surgsynth.io.images import read_image
from tests.helpers import (
    COMMAND_PREFIX,
    read_manifest_entries,
    read_tree,
    run_command,
    save_frames,
    wait_until,
    write_tree,
)
from tests.video_helpers import (
    encode_video,
    make_numbered_image,
    read_image_number,
    render_scene,
    wrap_in_dicom,
    write_numbered_video,
)

STEREO_LAYOUTS = [layout for layout in LAYOUTS if layout != MONO]


def read_view_numbers(directory):
    return sorted(
        tuple(read_image_number(read_image(view.path)) for view in frame.views)
        for frame in open_dataset(directory).frames
    )


def render_images(count, patient=0):
    return [render_scene(index, patient).left for index in range(count)]


def write_scene_video(directory, frame_count=10, patient=0):
    return encode_video(directory / "a.mp4", render_images(frame_count, patient), rate=1)


def write_labeled_frames(directory):
    """Write 10 frames with black borders, each with a box around its one white rectangle."""
    images = []
    files = {"classes.txt": "hook\nnål & <b>"}
    for index, image in enumerate(render_images(10)):
        x = 50 + 8 * index
        y = 50 + 3 * index
        images.append(np.pad(image.clip(40, 150), ((10, 20), (30, 10), (0, 0))))
        images[-1][y : y + 20, x : x + 24] = 255
        label = f"{index % 2} {(x + 12) / 200} {(y + 10) / 150} {24 / 200} {20 / 150}"
        files[f"{index:03d}.txt"] = label
    return write_tree(save_frames(directory, images), files)


@pytest.mark.parametrize("layout", STEREO_LAYOUTS, ids=lambda layout: layout.name)
def test_stereo_layout_is_read_swapped_and_written(tmp_path, layout):
    pairs = [
        layout.join_views(
            [View(make_numbered_image(index)), View(make_numbered_image(index + 64))]
        ).image
        for index in range(3)
    ]
    video = encode_video(tmp_path / "a.mkv", pairs, rate=1, pix_fmt="yuv444p", options={"crf": "0"})
    options = {"stereo": layout.name, "keep_all": True, "split": "100"}
    prepare(video, tmp_path / "swapped", swap_eyes=True, **options)
    assert read_view_numbers(tmp_path / "swapped") == [(index + 64, index) for index in range(3)]
    prepare(tmp_path / "swapped", tmp_path / "packed", out_stereo=layout.name, keep_all=True)
    prepare(tmp_path / "packed", tmp_path / "unpacked", **options)
    assert read_view_numbers(tmp_path / "unpacked") == read_view_numbers(tmp_path / "swapped")


def test_both_views_get_the_same_reproducible_random_crops(tmp_path):
    images = render_images(8)
    left = encode_video(tmp_path / "l.mkv", images[2:], rate=1, options={"crf": "0"})
    right = encode_video(tmp_path / "r.mkv", images, rate=1, options={"crf": "0"})
    options = {"right": right, "right_offset": 2, "crops": 3, "size": "64x64", "split": "1"}
    result = prepare(left, tmp_path / "out", **options)
    pairs = open_dataset(result.out).frames
    entries = read_manifest_entries(result.out)
    assert len(pairs) == len({tuple(entry["window"]) for entry in entries}) == 18
    assert all(pair.path.read_bytes() == pair.right.path.read_bytes() for pair in pairs)
    view_sources = {(entry["eye"], entry["source"]) for entry in entries}
    assert view_sources == {("left", "l.mkv"), ("right", "r.mkv")}
    assert "2 frames of" in result.notes[0]
    assert read_manifest_entries(prepare(left, tmp_path / "second", **options).out) == entries


@pytest.mark.parametrize(
    "options",
    [{}, {"size": 320}, {"size": "96x96"}, {"crop": "40,20,70%,100"}, {"crops": 3, "size": 200}],
    ids=str,
)
def test_boxes_are_transformed_with_crop_and_resize(tmp_path, options):
    result = prepare(write_labeled_frames(tmp_path / "in"), tmp_path / "out", **options)
    frames = open_dataset(result.out).frames
    assert sum(bool(frame.boxes) for frame in frames) >= 8
    for frame in frames:
        rows, columns = np.nonzero(read_image(frame.path).min(-1) > 200)
        for box in frame.boxes:
            expected = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            assert box.to_pixels(frame.size) == pytest.approx(expected, abs=1.1)


def write_image_with_ignored_region(directory):
    """Write an 80x20 image with a box in its left half and an ignored region in its right half."""
    objects = "".join(
        f"<object><name>tip</name><difficult>{is_difficult}</difficult><bndbox><xmin>{x}</xmin>"
        f"<ymin>5</ymin><xmax>{x + 10}</xmax><ymax>15</ymax></bndbox></object>"
        for is_difficult, x in ((0, 10), (1, 60))
    )
    size = "<size><width>80</width><height>20</height></size>"
    annotation = f"<annotation><filename>000.png</filename>{size}{objects}</annotation>"
    save_frames(directory, [np.full((20, 80, 3), 128)])
    return write_tree(directory, {"000.xml": annotation})


def read_ignored_regions(directory):
    """Return the ignored regions of each view of the only frame, in pixels."""
    (frame,) = open_dataset(directory).frames
    return [
        [tuple(map(round, box.to_pixels(view.size))) for box in view.ignored_boxes]
        for view in frame.views
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[], [(20, 5, 30, 15)]]),
        ({"swap_eyes": True}, [[(20, 5, 30, 15)], []]),
        ({"crop": "10,0,30,20"}, [[], [(10, 5, 20, 15)]]),
        ({"out_stereo": "top-bottom"}, [[(20, 25, 30, 35)]]),
        ({"out_stereo": "half-side-by-side"}, [[(30, 5, 35, 15)]]),
        ({"out_stereo": "mono"}, [[]]),
        ({"out_stereo": "anaglyph", "swap_eyes": True}, [[(20, 5, 30, 15)]]),
    ],
    ids=str,
)
def test_ignored_regions_are_unpacked_with_their_view(tmp_path, options, expected):
    source = write_image_with_ignored_region(tmp_path / "in")
    result = prepare(source, tmp_path / "out", stereo="side-by-side", keep_all=True, **options)
    assert read_ignored_regions(result.out) == expected


def test_ignored_regions_survive_unpacking_and_packing(tmp_path):
    source = write_image_with_ignored_region(tmp_path / "in")
    prepare(source, tmp_path / "unpacked", stereo="side-by-side", keep_all=True)
    prepare(tmp_path / "unpacked", tmp_path / "packed", out_stereo="side-by-side", keep_all=True)
    assert read_ignored_regions(tmp_path / "packed") == [[(60, 5, 70, 15)]]


@pytest.mark.parametrize("export_format", ["coco", "voc"])
def test_export_has_the_same_boxes(tmp_path, export_format):
    source = write_labeled_frames(tmp_path / "in")
    dataset = prepare(source, tmp_path / "out", export=[export_format]).out
    shutil.copytree(dataset / "images", tmp_path / "copy/images")
    shutil.copytree(dataset / "exports" / export_format, tmp_path / "copy/annotations")
    frames = open_dataset(dataset).frames
    assert len(frames) == 10
    for expected, actual in zip(frames, open_dataset(tmp_path / "copy").frames, strict=True):
        assert (actual.path.name, actual.split) == (expected.path.name, expected.split)
        assert actual.boxes[0].name == expected.boxes[0].name
        expected_xyxy = expected.boxes[0].to_pixels(expected.size)
        assert actual.boxes[0].to_pixels(actual.size) == pytest.approx(expected_xyxy, abs=0.6)


def test_labels_added_in_labelimg_are_read_back(tmp_path):
    dataset = prepare(write_scene_video(tmp_path), tmp_path / "out", classes=["left", "right"]).out
    assert yaml.safe_load((dataset / "data.yaml").read_text()) == {
        **{split: f"images/{split}" for split in ("train", "val", "test")},
        "names": ["left", "right"],
    }
    labels = {"a_00001000.txt": "0 .5 .5 .5 .5\n", "classes.txt": "right\nleft\n"}
    write_tree(dataset / "images/train", labels)
    with pytest.raises(DataError, match=r"'right' in .*classes\.txt, but 'left' in"):
        open_dataset(dataset)
    labels = {"a_00001000.txt": "1 .5 .5 .5 .5\n", "classes.txt": "left\nright\n"}
    write_tree(dataset / "images/train", labels)
    boxes = {frame.path.name: frame.boxes for frame in open_dataset(dataset).frames if frame.boxes}
    assert boxes == {"a_00001000.png": (("right", 0.25, 0.25, 0.75, 0.75),)}


def test_partially_labeled_dataset_keeps_other_frames_unlabeled(tmp_path):
    video = write_scene_video(tmp_path, 8)
    dataset = prepare(video, tmp_path / "out", split="100", keep_all=True).out
    paths = sorted(dataset.glob("images/train/*.png"))
    for labeled_count in (2, 5, 6, 7):
        for path in paths[:labeled_count]:
            path.with_suffix(".txt").write_text("0 .5 .5 .5 .5")
        frames = open_dataset(dataset).frames[labeled_count:]
        assert [frame.boxes for frame in frames] == (8 - labeled_count) * [None]


def test_cvat_export_is_read_back_with_the_original_splits(tmp_path):
    dataset = prepare(write_scene_video(tmp_path), tmp_path / "out").out
    export = """<annotations><image id="0" name="a_00009000.png" width="160" height="120">
        <box label="hook" xtl="40" ytl="30" xbr="80" ybr="60"/></image></annotations>"""
    write_tree(dataset, {"annotations.xml": export, "data.yaml": "train: images\nnames: [hook]"})
    labels = [(frame.split, frame.boxes) for frame in open_dataset(dataset).frames if frame.boxes]
    assert labels == [("test", (("hook", 0.25, 0.25, 0.5, 0.5),))]


def test_video_mixed_with_labeled_frames_stays_unlabeled(tmp_path):
    inputs = [write_labeled_frames(tmp_path / "in"), write_scene_video(tmp_path, patient=1)]
    dataset = prepare(inputs, tmp_path / "out").out
    frames = open_dataset(dataset).frames
    assert all((frame.boxes is None) == frame.path.name.startswith("a_") for frame in frames)
    assert len(frames) > 10
    assert "unlabelled" not in (dataset / "data.yaml").read_text()


def test_masked_pixels_affect_neither_images_nor_report(tmp_path):
    def prepare_with_patch(name, intensity):
        images = np.array(render_images(4))
        images[:, :20, :80] = intensity
        source = save_frames(tmp_path / name / "in", images)
        dataset = prepare(source, tmp_path / name / "out", mask=["0,0,50%,20"]).out
        return {path.relative_to(dataset): content for path, content in read_tree(dataset).items()}

    assert prepare_with_patch("white", 255) == prepare_with_patch("gray", 128)


def test_input_metadata_is_not_copied(tmp_path):
    video = write_numbered_video(tmp_path / "in/a.mp4", 30, tags={"title": "SECRET"}, audio=True)
    wrap_in_dicom(tmp_path / "in/b.dcm", [video.read_bytes()], uid.MPEG4HP41)
    exif = Image.Exif()
    exif[0x010E] = "SECRET"
    Image.fromarray(make_numbered_image(5)).save(tmp_path / "in/c.jpg", exif=exif)
    assert all(b"SECRET" in content for content in read_tree(tmp_path / "in").values())
    dataset = prepare(tmp_path / "in", tmp_path / "out", keep_all=True, export=["coco", "voc"]).out
    sources = {entry["source"] for entry in read_manifest_entries(dataset)}
    assert sources == {"a.mp4", "b.dcm", "c.jpg"}
    for content in read_tree(dataset).values():
        assert b"SECRET" not in content
        assert str(tmp_path).encode() not in content


def test_synthetic_frames_stay_marked(tmp_path, plain_run):
    generate(plain_run, tmp_path / "generated", count=3)
    dataset = prepare(tmp_path / "generated", tmp_path / "out", keep_all=True).out
    assert [entry["synthetic"] for entry in read_manifest_entries(dataset)] == 3 * [True]
    assert {Image.open(path).text["synthetic"] for path in dataset.rglob("*.png")} == {"true"}


def test_unreadable_files_are_reported_and_skipped(tmp_path):
    source = save_frames(tmp_path / "in", render_images(3))
    truncated = (source / "000.png").read_bytes()[:900]
    unreadable_files = {"truncated.png": truncated, "empty.JPG": "", "text.MP4": "x"}
    unrelated_files = {"._000.png": "x", "Thumbs.db": "x", "notes.docx": "x"}
    write_tree(source, unreadable_files | unrelated_files)
    shutil.copy(write_numbered_video(tmp_path / "a.mp4", 3), source / "<script>.mp4")
    process = run_command("prepare", source, "--out", tmp_path / "out", "--keep-all", "--json")
    result = json.loads(process.stdout)
    assert (result["kept"], len(result["unreadable"])) == (4, 3)
    report = (tmp_path / "out/report.html").read_text()
    for name in unreadable_files:
        assert name in process.stderr
        assert name in report
    assert "<script>" not in report


def test_result_displays_as_text_and_html(tmp_path):
    result = prepare(write_scene_video(tmp_path, 2), tmp_path / "out", split="100")
    assert result.summary() == f"Kept 2 frames as 2 images: 2 train.\nSee {result.report}"
    assert "<p>Kept 2 frames" in result._repr_html_()


@pytest.mark.parametrize(
    ("name", "options", "error_type", "message"),
    [
        ("bad.mp4", {}, DataError, "No usable frame.*bad.mp4"),
        ("black.mp4", {}, DataError, "Every frame was dropped: 1 blank"),
        ("a.mp4", {"every": -1}, ParameterError, "`every`.*-1"),
        ("a.mp4", {"size": "big"}, ParameterError, "`size`.*big"),
        ("a.mp4", {"stereo": "3d"}, ParameterError, "`stereo`.*3d"),
        ("a.mp4", {"swap_eyes": True}, DataError, "`stereo` or `right`"),
        ("a.mp4", {"crop": "500,0,9,9"}, DataError, "`crop=.*covers no pixel of a 160x96 frame"),
        ("a.mp4", {"mask": ["1,2,3"]}, ParameterError, "`mask` must be.*1,2,3"),
        ("a.mp4", {"exclude": ["b.mp4@0-5"]}, ParameterError, "matches no video named b.mp4"),
        ("a.mp4", {"exclude": ["9-3"]}, ParameterError, "`exclude` must be.*9-3"),
        ("a.mp4", {"split": "a,b"}, ParameterError, "`split` must be.*a,b"),
        ("a.mp4", {"export": ["csv"]}, ParameterError, "`export`.*csv"),
    ],
)
def test_invalid_input_raises_and_writes_no_dataset(tmp_path, name, options, error_type, message):
    write_numbered_video(write_tree(tmp_path, {"bad.mp4": "x"}) / "a.mp4", 3)
    encode_video(tmp_path / "black.mp4", [0 * make_numbered_image(0)])
    with pytest.raises(error_type, match=message):
        prepare(tmp_path / name, tmp_path / "out", **options)
    assert not list(tmp_path.glob("out/[!.]*"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_leaves_no_dataset_and_can_be_repeated(tmp_path, signal_number):
    video = write_numbered_video(tmp_path / "a.mp4", 1000)
    dataset = tmp_path / "out"
    command = [*COMMAND_PREFIX, "prepare", video, "--out", dataset, "--every=0", "--size=1024"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: any(dataset.glob(".*/*.png")), process)
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode
    with pytest.raises(DataError, match="no images"):
        open_dataset(dataset)
    assert prepare(video, dataset, keep_all=True).kept == len(list(dataset.rglob("*.png"))) == 40


def test_prepare_does_not_import_pytorch(tmp_path):
    arguments = "prepare", write_numbered_video(tmp_path / "a.mp4", 3), "--out", tmp_path / "out"
    process = run_command(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "av" in modules
    assert not modules & {"torch", "matplotlib", "scipy", "pydicom"}


@pytest.mark.parametrize(("exclude", "first_time"), [([], 0), (["0-1.45", "1-1.2"], 1.5)])
def test_count_samples_a_short_video_evenly(tmp_path, exclude, first_time):
    video = encode_video(tmp_path / "a.mp4", [*map(make_numbered_image, range(30))], rate=10)
    out = tmp_path / "out"
    result = prepare(video, out, count=5, exclude=exclude, keep_all=True, keep_text=True)
    times = [entry["time"] for entry in read_manifest_entries(out) if entry["file"]]
    assert times == pytest.approx(np.linspace(first_time, 3, 5, endpoint=False), abs=0.11)
    assert result.kept == len(list(out.rglob("*.png"))) == 5


@pytest.mark.parametrize(("count", "message"), [(4, "10 frames are labelled"), (11, "Only 10")])
def test_count_that_cannot_be_met_is_reported(tmp_path, count, message):
    write_labeled_frames(tmp_path / "input")
    result = prepare(tmp_path / "input", tmp_path / "out", count=count, keep_text=True)
    assert result.kept == 10
    assert message in " ".join(result.notes)
    with pytest.raises(ParameterError, match="`count`"):
        prepare(tmp_path / "input", tmp_path / "other", count=0)
