"""The videos of `translate`: their audio, and their translation in YUV."""

import av
import numpy as np
import pytest

import surgsynth
from surgsynth.core.size import Size
from surgsynth.core.stereo import MONO
from surgsynth.data.procedural.scene import Scene
from surgsynth.io.images import read_image
from surgsynth.io.video.reader import VideoReader
from tests.helpers import invoke_command, save_frames, write_untrained_model
from tests.video_helpers import encode_beep_video, encode_video, read_image_number

TIMES = [0, 0.04, 0.08, 0.4, 0.44, 0.8, 1, 1.04]
FRAME = Scene(9, Size(192, 128)).render_frame(2, "phantom")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    return write_untrained_model(path, "translation", "fast")


def find_beep_times(path):
    """Return the start of each beep and the end of the audio, in the container's time."""
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    times = np.concatenate([f.time + np.arange(f.samples) / f.sample_rate for f in frames])
    loud_times = times[np.abs(np.concatenate([frame.to_ndarray()[0] for frame in frames])) > 0.1]
    return loud_times[np.diff(loud_times, prepend=-1) > 0.05].tolist(), times[-1]


def find_frame_times(path, number):
    with av.open(path) as container:
        return [
            frame.time
            for frame in container.decode(video=0)
            if read_image_number(frame.to_ndarray(format="rgb24")[:, :160]) == number
        ]


@pytest.mark.parametrize(
    ("name", "codec", "video_start", "audio_start", "options", "output_name"),
    [
        ("a.mp4", "aac", 0, 0, {}, "b.mp4"),
        ("a.mkv", "pcm_u8", 0, 0.3, {"rate": 8000}, "b.mp4"),
        ("a.mkv", "flac", 2, 0, {"layout": "5.1"}, "b.mov"),
        ("a.mov", "pcm_s24le", 0.6, 0.2, {"layout": "stereo", "rate": 96000}, "b.mkv"),
        ("a.avi", "pcm_s16le", 0, 0, {"layout": "stereo"}, "b.mp4"),
        ("a.ts", "aac", 10, 9.6, {}, "b.mkv"),
    ],
)
def test_audio_is_in_sync_ends_with_the_video_and_has_no_tags(
    tmp_path, model, name, codec, video_start, audio_start, options, output_name
):
    times = [video_start + time for time in TIMES]
    clip = encode_beep_video(tmp_path / name, codec, times, times[5], audio_start, **options)
    output = surgsynth.translate(model, clip, tmp_path / output_name, strength=0).out
    beep_times, end_time = find_beep_times(output)
    assert beep_times == pytest.approx(find_frame_times(output, 5), abs=0.005)
    assert end_time == pytest.approx(1.1, abs=0.05)
    assert b"SECRET" in clip.read_bytes() or name == "a.ts"
    assert b"SECRET" not in output.read_bytes()


def test_audio_follows_a_timestamp_discontinuity_and_a_format_change(tmp_path, model):
    times = [5 + index / 25 for index in range(40)]
    parts = [
        encode_beep_video(tmp_path / "a.ts", "aac", times, times[35], 5, **options).read_bytes()
        for options in ({"rate": 48000}, {"rate": 32000, "layout": "stereo"})
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    output = surgsynth.translate(model, tmp_path / "a.ts", tmp_path / "b.mp4", strength=0).out
    assert find_beep_times(output)[0] == pytest.approx(find_frame_times(output, 35), abs=0.025)


@pytest.mark.parametrize("offset", [-0.2, 0.2])
def test_audio_of_the_right_file_is_shifted_by_its_offset(tmp_path, model, offset):
    times = [index / 25 for index in range(25)]
    right = encode_beep_video(tmp_path / "right.mp4", "aac", times, times[15] + offset)
    left = surgsynth.translate(model, right, tmp_path / "left.mp4", strength=0, drop_audio=True).out
    options = {"right": right, "right_offset": offset, "out_stereo": "separate", "strength": 0}
    surgsynth.translate(model, left, tmp_path / "b.mp4", **options)
    expected = find_frame_times(tmp_path / "b_left.mp4", 15)
    for name in ("b_left.mp4", "b_right.mp4"):
        assert find_beep_times(tmp_path / name)[0] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("output_name", ["b.mp4", "b.mkv"])
def test_audio_that_starts_after_the_video_gives_a_whole_video(tmp_path, model, output_name):
    clip = encode_beep_video(tmp_path / "a.mkv", "aac", TIMES, 1.6, audio_start=1.5)
    output = surgsynth.translate(model, clip, tmp_path / output_name).out
    assert [frame.time for frame in VideoReader(output).iter_frames()] == pytest.approx(TIMES)
    assert find_beep_times(output)[0] == []


def test_command_drops_audio_and_scales_the_change(tmp_path, model):
    clip = encode_video(tmp_path / "a.mp4", 2 * [FRAME.left], audio=True)
    images = []
    for strength in (0, 0.5, 1):
        path = tmp_path / f"{strength}.mp4"
        invoke_command(
            "translate", model, clip, "--out", path, "--drop-audio", "--strength", strength
        )
        with av.open(path) as container:
            assert not container.streams.audio
        images.append(next(VideoReader(path).iter_frames()).load_images()[0].mean((0, 1)))
    assert np.abs(images[2] - images[0]).max() > 5
    assert images[1] == pytest.approx((images[0] + images[2]) / 2, abs=1)


@pytest.mark.parametrize(
    ("encoding", "options", "is_yuv"),
    [
        ({}, {"stereo": "side-by-side", "swap_eyes": True}, True),
        ({}, {"stereo": "half-side-by-side", "out_stereo": "top-bottom"}, True),
        ({"orientation": (90, True)}, {"size": 256}, True),
        ({"colorspace": 6}, {}, False),
        ({"color_range": 2}, {}, False),
    ],
)
def test_video_matches_the_translation_of_its_rgb_frames(
    tmp_path, model, encoding, options, is_yuv
):
    options = {"size": 96} | options
    image = np.hstack([FRAME.left, FRAME.right // 2])
    clip = encode_video(tmp_path / "a.mp4", [image], **{"colorspace": 1} | encoding)
    [frame] = VideoReader(clip).iter_frames()
    assert bool(frame.load_yuv_views()) == is_yuv
    frames = save_frames(tmp_path / "frames", frame.load_images())
    expected = read_image(surgsynth.translate(model, frames, tmp_path / "b.png", **options).out)
    output = surgsynth.translate(model, clip, tmp_path / "b.mp4", **options).out
    [actual] = next(VideoReader(output, MONO).iter_frames()).load_images()
    error = actual.astype(int) - expected
    assert np.abs(error).mean() < 3
    assert np.abs(error.mean((0, 1))).max() < 0.7
