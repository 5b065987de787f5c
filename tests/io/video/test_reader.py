import io
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from surgsynth import DataError, open_dataset
from surgsynth.core.size import Size
from surgsynth.core.stereo import ROWS
from surgsynth.data.frame_loader import load_frames
from surgsynth.io.video.reader import VideoReader
from surgsynth.io.video.stereo_reader import StereoVideoReader
from tests.video_helpers import (
    TISSUE_COLOR,
    encode_video,
    make_numbered_image,
    read_image_number,
    wrap_in_dicom,
    write_numbered_video,
)

QUIET_HEVC = {"x265-params": "log-level=none:keyint=20"}
ENCODINGS = {
    "h264.mp4": {},
    "short-gop.MOV": {"options": {"g": "7"}},
    "open-gop.mkv": {"options": {"x264-params": "keyint=12:open-gop=1:scenecut=0:b-adapt=0"}},
    "intra-refresh.mp4": {"options": {"x264-params": "keyint=10:intra-refresh=1:scenecut=0"}},
    "with-audio.mp4": {"audio": True},
    "h264.avi": {},
    "camcorder.MTS": {"options": {"g": "12"}},
    "ten-bit.mkv": {"pix_fmt": "yuv422p10le"},
    "hevc.mp4": {"codec": "libx265", "pix_fmt": "yuv420p10le", "options": QUIET_HEVC},
    "dvd.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}, "muxer": {"packetsize": "64"}},
    "xvid.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj422p"},
    "手術 №1.mov": {"codec": "prores", "pix_fmt": "yuv422p10le"},
}


def read_numbers(video, every=0):
    """Return each frame's time, followed by the number that each of its views encodes."""
    video = VideoReader(video) if isinstance(video, Path) else video
    return [
        (frame.time, *map(read_image_number, frame.load_images()))
        for frame in video.iter_frames(every)
    ]


def read_first_image(path):
    return next(VideoReader(path).iter_frames()).load_views()[0].image


@pytest.mark.parametrize("name", ENCODINGS)
def test_sampling_and_seeking_return_the_frame_at_each_timestamp(tmp_path, name):
    path = write_numbered_video(tmp_path / name, 130, **ENCODINGS[name])
    for every, step in ((0, 1), (0.2, 5), (1, 25), (2, 50)):
        video = VideoReader(path)
        assert read_numbers(video, every) == [
            (pytest.approx(index / 25), index) for index in range(0, 130, step)
        ]
        assert not video.warnings
    frames = list(VideoReader(path).iter_frames())
    for index in (129, 0, 1, 11, 12, 13, 64):
        frame = VideoReader(path).read_frame(frames[index].time)
        assert np.array_equal(frame.load_images(), frames[index].load_images())


@pytest.mark.parametrize("seed", range(4))
def test_variable_frame_rate_is_sampled_by_timestamp(tmp_path, seed):
    rng = np.random.default_rng(seed)
    times = [0, *np.cumsum(rng.choice([0.01, 0.04, 0.3], 99)).round(3).tolist()]
    options = {"g": str(rng.integers(5, 40))}
    path = write_numbered_video(
        tmp_path / f"a.{['mp4', 'mkv'][seed % 2]}", 100, times=times, options=options
    )
    first_indices = np.unique(np.floor(np.array(times) * 2 + 1e-6), return_index=True)[1]
    assert read_numbers(path, 0.5) == [
        (pytest.approx(times[index]), index) for index in first_indices
    ]
    assert read_image_number(VideoReader(path).read_frame(times[77]).load_images()[0]) == 77


def test_concatenated_transport_streams_have_continuous_times(tmp_path):
    part = write_numbered_video(tmp_path / "part.ts", 50).read_bytes()
    (tmp_path / "joined.ts").write_bytes(2 * part)
    assert read_numbers(tmp_path / "joined.ts", 1) == [(0, 0), (1, 25), (2, 0), (3, 25)]


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"colorspace": 1},
        {"colorspace": 5},
        {"colorspace": 1, "color_range": 2},
        {"colorspace": 1, "pix_fmt": "yuv420p10le"},
        {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    ],
)
def test_color_tags_are_applied(tmp_path, tags):
    color = read_first_image(write_numbered_video(tmp_path / "a.mkv", 2, **tags))[-10, 80]
    assert color.tolist() == pytest.approx(TISSUE_COLOR, abs=3)


def test_hdr_is_tone_mapped(tmp_path):
    def measure_saturation(name, **tags):
        frames = [np.full((96, 160, 3), (150, 110, 100), np.uint8)]
        path = encode_video(tmp_path / name, frames, pix_fmt="yuv420p10le", colorspace=9, **tags)
        red, green, _ = read_first_image(path)[-10, 80].astype(float)
        return 1 - green / red

    assert (
        measure_saturation("hlg.mkv", color_primaries=9, color_trc=18)
        > measure_saturation("plain.mkv") + 0.05
    )


def test_anamorphic_video_has_square_pixels(tmp_path):
    path = write_numbered_video(tmp_path / "a.mp4", 2, sample_aspect_ratio=Fraction(4, 3))
    assert read_first_image(path).shape == (96, 213, 3)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(tmp_path, quarter_turns, is_mirrored):
    upright = make_numbered_image(37)
    stored = np.rot90(upright[:, ::-1] if is_mirrored else upright, -quarter_turns)
    image = read_first_image(
        encode_video(tmp_path / "a.mp4", [stored], orientation=(90 * quarter_turns, is_mirrored))
    )
    assert (image.shape, read_image_number(image)) == (upright.shape, 37)


@pytest.mark.parametrize("options", [{"flags": "+ildct+ilme", "crf": "5"}, {"crf": "5"}])
def test_interlaced_video_is_deinterlaced_with_or_without_the_flag(tmp_path, options):
    frames = np.full((6, 96, 160, 3), 40, np.uint8)
    for field in range(12):
        frames[field // 2, field % 2 :: 2, 10 * field : 10 * field + 30] = 220
    video = VideoReader(encode_video(tmp_path / "a.mp4", frames, options=options | {"g": "3"}))
    frame = list(video.iter_frames())[3]
    assert np.array_equal(video.read_frame(frame.time).load_images(), frame.load_images())
    green = frame.load_images()[0][4:-4, :, 1].astype(int)
    assert np.abs(np.diff(green, axis=0)).max() < 20
    assert np.ptp(green) > 150


def test_stereo_tag_gives_two_views(tmp_path):
    frames = [np.hstack([make_numbered_image(1), make_numbered_image(2)])]
    tagged = encode_video(tmp_path / "a.mp4", frames, options={"x264-params": "frame-packing=3"})
    assert read_numbers(tagged) == [(0, 1, 2)]
    assert len(read_numbers(encode_video(tmp_path / "untagged.mp4", frames))[0]) == 2


def test_row_interleaving_in_420_warns(tmp_path):
    interleaved = make_numbered_image(1)
    interleaved[1::2] = make_numbered_image(2)[1::2]
    video = VideoReader(encode_video(tmp_path / "a.mp4", [interleaved], options={"crf": "0"}), ROWS)
    assert read_numbers(video) == [(0, 1, 2)]
    assert "4:2:0" in video.warnings[0]


@pytest.mark.parametrize(
    ("name", "syntax", "encoding"),
    [
        ("a.mp4", uid.MPEG4HP41, {}),
        ("a.ts", uid.MPEG4HP41F, {}),
        ("a.m2v", uid.MPEG2MPML, {"codec": "mpeg2video"}),
        ("a.mp4", uid.HEVCMP51, {"codec": "libx265", "options": QUIET_HEVC}),
    ],
)
def test_video_stream_in_dicom_is_decoded(tmp_path, name, syntax, encoding):
    stream = write_numbered_video(tmp_path / name, 60, **encoding).read_bytes()
    path = wrap_in_dicom(tmp_path / "IM0001", [stream[:1000], stream[1000:]], syntax)
    assert read_numbers(path, 1) == [(0, 0), (1, 25), (2, 50)]


def test_jpeg_dicom_uses_the_frame_time_tag(tmp_path):
    files = [io.BytesIO() for _ in range(12)]
    for number, file in enumerate(files):
        Image.fromarray(make_numbered_image(number)).save(file, "JPEG")
    frames = [file.getvalue() for file in files]
    path = wrap_in_dicom(tmp_path / "a.dcm", frames, uid.JPEGBaseline8Bit, FrameTime=200)
    assert read_numbers(path, 1) == [(0, 0), (1, 5), (2, 10)]
    assert read_image_number(open_dataset(path)[1].load_image()) == 5


@pytest.mark.parametrize("every", [0, 1])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.mts", "a.mpg"])
def test_truncated_video_yields_intact_frames_and_warns_with_the_time(tmp_path, name, every):
    noise_images = np.random.default_rng(0).integers(0, 40, (200, 96, 160, 1), np.uint8)
    encoding = {"a.mp4": {"muxer": {"movflags": "faststart"}}, "a.mpg": {"codec": "mpeg2video"}}
    frames = [make_numbered_image(number) + noise for number, noise in enumerate(noise_images)]
    path = encode_video(tmp_path / name, frames, options={"g": "25"}, **encoding.get(name, {}))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 55 // 100])
    video = VideoReader(path)
    decoded = read_numbers(video, every)
    assert all(number == round(25 * time) for time, number in decoded)
    assert 3 <= decoded[-1][0] < 5.5
    assert "truncated" in video.warnings[0]
    assert any(f"at 0:0{second}" in video.warnings[0] for second in (3, 4, 5))


@pytest.mark.parametrize("content", [b"", b"not a video" * 99, b"ffconcat version 1.0\nfile b.mp4"])
def test_invalid_video_error_includes_the_path(tmp_path, content):
    write_numbered_video(tmp_path / "b.mp4", 2)
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(DataError, match=r"a\.mp4 is not a readable video"):
        read_numbers(tmp_path / "a.mp4")


def test_oversized_frame_is_rejected_from_its_header(tmp_path):
    path = tmp_path / "huge.avi"
    with av.open(path, "w") as container:
        stream = container.add_mux_stream("mjpeg", 25, width=10_000, height=10_000)
        jpeg = io.BytesIO()
        Image.new("L", (10_000, 10_000)).save(jpeg, "JPEG")
        packet = av.Packet(jpeg.getvalue())
        packet.stream = stream
        packet.pts = 0
        packet.time_base = Fraction(1, 25)
        container.mux(packet)
    with pytest.raises(DataError, match="past the limit of 80 megapixels"):
        read_numbers(path)


def test_two_files_are_paired_by_time(tmp_path):
    left = write_numbered_video(tmp_path / "left.mp4", 50)
    right = write_numbered_video(tmp_path / "right.mp4", 89, rate=50)
    pair = StereoVideoReader(left, right, offset=0.2)
    assert read_numbers(pair) == [
        (pytest.approx(index / 25), index, 2 * index + 10) for index in range(40)
    ]
    assert [warning.split()[0] for warning in pair.warnings] == ["10", "10"]
    with pytest.raises(DataError, match="do not overlap in time with `right_offset=9`"):
        read_numbers(StereoVideoReader(left, right, offset=9))


def test_video_opens_as_a_dataset(tmp_path):
    frames = open_dataset(write_numbered_video(tmp_path / "a.mp4", 300)).frames
    images = load_frames(frames[::7], Size(80, 48))
    assert list(map(read_image_number, images)) == list(range(0, 300, 21))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")]
)
def test_read_frame_seeks_instead_of_reading_from_the_start(tmp_path, monkeypatch, name, codec):
    video = VideoReader(write_numbered_video(tmp_path / name, 60, codec, options={"g": "10"}))
    monkeypatch.setattr(video, "_read_frames", None)
    for index in (59, 0, 30):
        assert read_image_number(video.read_frame(index / 25).load_images()[0]) == index


def test_load_image_rejects_a_missing_time_or_file(tmp_path):
    frame = open_dataset(write_numbered_video(tmp_path / "a.mp4", 5))[-1]
    for seconds in (0.05, 9):
        with pytest.raises(DataError, match=f"has no frame at {seconds} seconds"):
            replace(frame, time=seconds).load_image()
    frame.path.unlink()
    with pytest.raises(DataError, match="not a readable video"):
        frame.load_image()
