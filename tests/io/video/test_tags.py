"""Stereo and color tags, present or absent."""

import av
import cv2
import numpy as np
import pytest

from surgsynth import DataError
from surgsynth.core.stereo import MONO, TRACKS, View
from surgsynth.data.sources import StereoOptions, find_sources
from surgsynth.io.video.reader import VideoReader
from surgsynth.io.video.writer import write_video
from tests.video_helpers import (
    TISSUE_COLOR,
    encode_video,
    make_numbered_image,
    read_image_number,
    write_numbered_video,
)


def encode_packed(path, image, h264_packing, **encoding):
    options = {"x264-params": f"frame-packing={h264_packing}", "crf": "0", "preset": "ultrafast"}
    return encode_video(path, [image], options=options, **encoding)


def read_views(video):
    return next(video.iter_frames()).load_images()


@pytest.mark.parametrize("pixel_format", ["yuv444p", "yuv420p"])
@pytest.mark.parametrize(("name", "h264_packing"), [("checkerboard", 0), ("columns", 1)])
def test_interleaved_stereo_tag_gives_two_views(tmp_path, name, h264_packing, pixel_format):
    rows, columns = np.indices((96, 160))
    is_right = (columns + rows * (name == "checkerboard")) % 2
    image = np.where(is_right[..., None], make_numbered_image(2), make_numbered_image(1))
    video = VideoReader(
        encode_packed(tmp_path / "a.mp4", image, h264_packing, pix_fmt=pixel_format)
    )
    views = read_views(video)
    assert [(read_image_number(view), view.shape) for view in views] == [
        (number, (96, 160, 3)) for number in (1, 2)
    ]
    assert bool(video.warnings) == (pixel_format == "yuv420p")


@pytest.mark.parametrize(("stored_height", "view_height"), [(64, 128), (90, 90), (128, 128)])
def test_top_bottom_tag_restores_the_aspect_ratio(tmp_path, stored_height, view_height):
    image = np.vstack([make_numbered_image(number, (160, stored_height)) for number in (1, 2)])
    views = read_views(VideoReader(encode_packed(tmp_path / "a.mp4", image, 4)))
    assert [view.shape for view in views] == [(view_height, 160, 3)] * 2


def test_frame_sequential_stereo_is_rejected_unless_read_as_mono(tmp_path):
    path = encode_packed(tmp_path / "a.mp4", make_numbered_image(1), 5)
    with pytest.raises(DataError, match=r"a\.mp4.*frame-sequential"):
        read_views(VideoReader(path))
    assert len(read_views(VideoReader(path, MONO))) == 1


def test_two_tracks_are_reported_and_read_as_stereo_on_request(tmp_path):
    path = tmp_path / "a.mkv"
    with av.open(path, "w") as container:
        streams = [container.add_stream("libx264", 25, width=160, height=96) for _ in range(2)]
        for offset, stream in zip((0, 100), streams, strict=True):
            for index in range(3):
                container.mux(
                    stream.encode(av.VideoFrame.from_ndarray(make_numbered_image(index + offset)))
                )
            container.mux(stream.encode(None))
    video = VideoReader(path)
    assert len(read_views(video)) == 1
    assert "`stereo='tracks'`" in video.warnings[0]
    (source,) = find_sources([path], StereoOptions(TRACKS)).sources
    numbers = [list(map(read_image_number, frame.load_images())) for frame in source.iter_frames()]
    assert numbers == [[0, 100], [1, 101], [2, 102]]


def test_stereo_tracks_rejects_a_single_track(tmp_path):
    (source,) = find_sources(
        [write_numbered_video(tmp_path / "a.mp4", 2)], StereoOptions(TRACKS)
    ).sources
    with pytest.raises(DataError, match="`stereo='tracks'` needs two"):
        next(source.iter_frames())


@pytest.mark.parametrize(("size", "matrix"), [((1280, 720), "ITU709"), ((720, 576), "ITU601")])
def test_untagged_video_uses_the_matrix_of_its_resolution(tmp_path, size, matrix):
    frame = av.VideoFrame.from_ndarray(make_numbered_image(0, size))
    planes = frame.reformat(format="yuv420p", dst_colorspace=matrix).to_ndarray()
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=size[0], height=size[1])
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode(None))
    video = VideoReader(tmp_path / "a.mp4")
    assert read_views(video)[0][-10, 80].tolist() == pytest.approx(TISSUE_COLOR, abs=3)
    assert any("BT.709" in warning for warning in video.warnings) == (matrix == "ITU709")


def test_hd_video_from_opencv_keeps_its_colors(tmp_path):
    writer = cv2.VideoWriter(tmp_path / "a.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 25, (1280, 720))
    writer.write(cv2.cvtColor(make_numbered_image(0, (1280, 720)), cv2.COLOR_RGB2BGR))
    writer.release()
    color = read_views(VideoReader(tmp_path / "a.mp4"))[0][-10, 80]
    assert color.tolist() == pytest.approx(TISSUE_COLOR, abs=3)


@pytest.mark.parametrize(
    ("mode", "expected"), [("col_interleaved_lr", [1, 2]), ("col_interleaved_rl", [2, 1])]
)
def test_matroska_stereo_mode_gives_the_left_view_first(tmp_path, mode, expected):
    image = make_numbered_image(1)
    image[:, 1::2] = make_numbered_image(2)[:, 1::2]
    path = encode_video(
        tmp_path / "a.mkv", [image], tags={"stereo_mode": mode}, options={"crf": "0"}
    )
    assert list(map(read_image_number, read_views(VideoReader(path)))) == expected


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_written_hd_video_reads_back_with_its_colors(tmp_path, suffix):
    write_video(tmp_path / f"a.{suffix}", [(0, [View(make_numbered_image(0, (1280, 720)))])])
    video = VideoReader(tmp_path / f"a.{suffix}")
    assert read_views(video)[0][-10, 80].tolist() == pytest.approx(TISSUE_COLOR, abs=3)
    assert not video.warnings
