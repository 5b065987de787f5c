import csv
import json
import shutil
import tracemalloc

import numpy as np
import pytest
from bs4 import BeautifulSoup

import surgsynth
from surgsynth.core.size import Size
from surgsynth.core.stereo import SIDE_BY_SIDE, View
from surgsynth.data.procedural.scene import Scene
from surgsynth.errors import DataError, OutputError, ParameterError
from surgsynth.io.video.reader import VideoReader
from surgsynth.io.video.writer import write_video
from surgsynth.models.model import read_model
from surgsynth.models.serialization import save_safetensors
from tests.helpers import invoke_command, read_tree, write_image
from tests.video_helpers import encode_video

SIZE = Size(128, 96)
TIP_BOX_RADIUS = 0.05 * SIZE.height
SCENE = Scene(0, SIZE)
SCENE_START = 4
TIMES = np.delete(np.arange(60) / 20, [7, 8, 30, 41]).tolist()


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """The scene with dropped frames: side by side, and as a file for each view."""
    directory = tmp_path_factory.mktemp("clips")
    renders = [SCENE.render_frame(SCENE_START + time) for time in TIMES]
    pairs = [[View(render.left), View(render.right)] for render in renders]
    write_video(directory / "stereo.mp4", zip(TIMES, pairs, strict=True), SIDE_BY_SIDE)
    for view in ("left", "right"):
        images = [getattr(render, view) for render in renders]
        encode_video(directory / f"{view}.mkv", images, times=TIMES, options={"crf": "12"})
    return directory


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_column(rows, name):
    return np.array([float(row[name]) for row in rows])


def test_stereo_video_gives_tracks_metrics_overlay_and_report(tmp_path, detector_run, clips):
    arguments = detector_run, clips / "stereo.mp4", "--out", tmp_path, "--scale=0.5", "--json"
    result = json.loads(invoke_command("track", *arguments, "--overlay").stdout)
    assert (result["frames"], result["unit"]) == (len(TIMES), "mm")

    tips = np.array([SCENE.compute_tip_positions(SCENE_START + time) for time in TIMES])
    rows = read_rows(tmp_path / "tracks.csv")
    assert ",".join(rows[0]).startswith("file,time,track,class,x,y,confidence,interpolated")
    tools = read_rows(tmp_path / "motion.csv")
    assert [tool["track"] for tool in tools] == ["left_tip", "right_tip"]
    for index, tool in enumerate(tools):
        tool_rows = [row for row in rows if row["track"] == tool["track"]]
        assert read_column(tool_rows, "time") == pytest.approx(TIMES, abs=1e-4)
        positions = np.column_stack([read_column(tool_rows, name) for name in "xy"])
        assert positions == pytest.approx(tips[:, index], abs=TIP_BOX_RADIUS)
        assert float(tool["median_disparity"]) == pytest.approx(0.06 * SIZE.width, abs=2)
        expected_length = result["tools"][index]["path_length"]
        assert float(tool["path_length"]) == pytest.approx(expected_length, rel=1e-5)

    frames = list(VideoReader(tmp_path / "overlay.mp4").iter_frames())
    assert [frame.time for frame in frames] == pytest.approx(TIMES, abs=1e-4)
    x, y = (int(float(rows[-2][name])) for name in "xy")
    red, green, _ = frames[-1].load_images()[0][y, x].astype(int)
    assert green > red + 100

    # The scene's tissue drifts as a whole.
    [(start, end), *_] = result["camera_motion"]
    assert {row["camera_moving"] for row in rows if start < float(row["time"]) <= end} == {"1"}
    assert rows[0]["camera_moving"] == "0"
    text = BeautifulSoup((tmp_path / "report.html").read_bytes(), "html.parser").text
    for phrase in ("stereo.mp4", detector_run.name, "image-plane", "The camera", "0.5 mm per"):
        assert phrase in text


def test_swapped_files_negate_disparity(tmp_path, detector_run, clips):
    options = {"right": clips / "right.mkv", "swap_eyes": True}
    result = surgsynth.track(detector_run, clips / "left.mkv", tmp_path, **options)
    disparities = [tool.median_disparity for tool in result.tools]
    assert disparities == pytest.approx(2 * [-0.06 * SIZE.width], abs=2)
    assert not (tmp_path / "overlay.mp4").exists()


def test_model_without_class_limits_numbers_tracks_and_names_stay_text(
    tmp_path, detector_run, clips
):
    weights, header = read_model(detector_run, "detection")
    names = ["=1+1", r"_<b>$\nö$"]
    spec = header.spec.model_copy(update={"classes": dict.fromkeys(names, 1)})
    model = tmp_path / "model.safetensors"
    save_safetensors(
        model, weights, header.model_copy(update={"spec": spec, "single_instance_classes": []})
    )
    video = shutil.copy(clips / "left.mkv", tmp_path / "a&amp;b.mkv")

    result = surgsynth.track(model, video, tmp_path / "numbered")
    assert [tool.track for tool in result.tools] == [f"{name} #1" for name in names]
    assert read_rows(tmp_path / "numbered/tracks.csv")[0]["class"] == "'=1+1"
    assert read_rows(tmp_path / "numbered/motion.csv")[1]["partner"] == "'=1+1 #1"
    page = BeautifulSoup(result.report.read_bytes(), "html.parser")
    assert names[1] in page.text
    assert "a&amp;b.mkv" in page.h1.text

    result = surgsynth.track(model, video, tmp_path / "single", max_per_class=1)
    assert [tool.track for tool in result.tools] == names


@pytest.mark.parametrize("frame_count", [1, 12])
def test_video_without_tools_gives_a_message_and_no_rows(tmp_path, detector_run, frame_count):
    video = encode_video(tmp_path / "empty.mp4", frame_count * [np.zeros((96, 128, 3), np.uint8)])
    process = invoke_command("track", detector_run, video, "--out", tmp_path / "out")
    assert process.exit_code == 0
    assert process.stdout.startswith("No tool was found")
    assert "--confidence" in process.stdout
    assert read_rows(tmp_path / "out/motion.csv") == read_rows(tmp_path / "out/tracks.csv") == []


def test_frames_are_not_kept_in_memory(tmp_path, monkeypatch, detector_run):
    monkeypatch.setattr("surgsynth.utils.concurrency.WORKER_COUNT", 1)
    monkeypatch.setattr("surgsynth.tracking.command.write_tracking_report", lambda *_: None)
    image = SCENE.render_frame(SCENE_START).left.repeat(3, 0).repeat(3, 1)
    peaks = []
    for frame_count in (24, 96):
        video = encode_video(tmp_path / f"{frame_count}.avi", frame_count * [image], "mpeg4")
        tracemalloc.start()
        result = surgsynth.track(detector_run, video, tmp_path / str(frame_count), overlay=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert result.tools
    assert peaks[1] - peaks[0] < 10 * image.nbytes


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("scale", value) for value in (0, -1, float("nan"), "1")),
        *(("max_gap", value) for value in (-1, float("inf"))),
        ("cutoff", 0),
        ("idle_speed", 0),
        ("confidence", 2),
        ("max_per_class", -1),
    ],
)
def test_invalid_option_is_named(tmp_path, name, value):
    with pytest.raises(ParameterError, match=f"`{name}`"):
        surgsynth.track("run", "video.mp4", tmp_path / "out", **{name: value})


def test_bad_input_or_occupied_output_changes_nothing(tmp_path, detector_run, clips):
    image = write_image(tmp_path / "frame.png")
    damaged = tmp_path / "damaged.mp4"
    damaged.write_bytes(b"not a video")
    before = read_tree(tmp_path)
    for video in (image, clips):
        with pytest.raises(ParameterError, match="`video` must be one video file"):
            surgsynth.track(detector_run, video, tmp_path / "out")
    with pytest.raises(DataError, match=r"damaged\.mp4"):
        surgsynth.track(detector_run, damaged, tmp_path / "out")
    with pytest.raises(OutputError, match="not empty"):
        surgsynth.track(detector_run, clips / "left.mkv", tmp_path)
    assert read_tree(tmp_path) == before
