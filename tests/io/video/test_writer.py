import shutil

import av
import numpy as np
import pytest

from surgsynth import OutputError
from surgsynth.core.stereo import ANAGLYPH, LAYOUTS, MONO, View
from surgsynth.io.video import is_output_video
from surgsynth.io.video.reader import VideoReader
from surgsynth.io.video.writer import open_recording, write_video
from tests.video_helpers import TISSUE_COLOR, make_numbered_image, read_image_number

TIMES = [0, 0.04, 0.05, 0.5, 0.62]


def iter_stereo_frames():
    for index, time in enumerate(TIMES):
        right = make_numbered_image(index + 100)[..., ::-1].copy()
        yield time, [View(make_numbered_image(index)), View(right)]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_times_colors_and_views_round_trip(tmp_path, layout, suffix):
    write_video(tmp_path / f"a.{suffix}", iter_stereo_frames(), layout)
    frames = list(VideoReader(tmp_path / f"a.{suffix}").iter_frames())
    assert [frame.time for frame in frames] == pytest.approx(TIMES)
    images = frames[3].load_images()
    assert list(map(read_image_number, images)) == ([3] if layout == MONO else [3, 103])
    for image, color in zip(images, (TISSUE_COLOR, TISSUE_COLOR[::-1]), strict=False):
        assert image.shape == (96, 160, 3)
        assert image[-20:].mean((0, 1)) == pytest.approx(color, abs=6)


def test_odd_sizes_are_padded_for_420_and_colors_are_tagged(tmp_path):
    write_video(tmp_path / "a.mov", [(0, [View(np.zeros((33, 51, 3), np.uint8))])])
    with av.open(tmp_path / "a.mov") as container:
        frame = next(container.decode(video=0))
    assert (frame.width, frame.height, frame.colorspace, frame.color_range) == (52, 34, 1, 1)
    assert frame.format.name == "yuv420p"


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("layout", [*LAYOUTS, ANAGLYPH], ids=lambda layout: layout.name)
def test_standard_stereo_tag_and_pixel_format(tmp_path, layout, suffix):
    write_video(tmp_path / f"a.{suffix}", iter_stereo_frames(), layout)
    with av.open(tmp_path / f"a.{suffix}") as container:
        stereo_mode = container.streams.video[0].metadata.get("stereo_mode")
        frame = next(container.decode(video=0))
    side_data = frame.side_data.get("STEREO3D")
    # FFmpeg's AVStereo3DType
    expected = {"horizontal": 1, "vertical": 2, "checkerboard": 4, "rows": 6, "columns": 7}
    assert (side_data and bytes(side_data)[0]) == expected.get(layout.packing)
    assert bool(stereo_mode) == (suffix == "mkv" and layout.packing in expected)
    assert frame.format.name == ("yuv444p" if layout.is_interleaved else "yuv420p")


def test_recording_is_readable_while_open_and_never_overwrites(tmp_path):
    path = tmp_path / "a.mp4"
    with open_recording(path, MONO, "comment") as write_frame:
        for index in range(50):
            write_frame(index / 25, make_numbered_image(index))
        partial = shutil.copy(path, tmp_path / "partial.mp4")
    for video, min_count in ((partial, 35), (path, 50)):
        frames = VideoReader(video).iter_frames()
        numbers = [read_image_number(frame.load_images()[0]) for frame in frames]
        assert numbers == list(range(max(min_count, len(numbers))))
        assert is_output_video(video)
    with pytest.raises(FileExistsError), open_recording(path, MONO, "comment"):
        pass


def test_write_is_atomic_and_never_overwrites(tmp_path):
    def iter_interrupted_frames():
        yield from iter_stereo_frames()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_video(tmp_path / "a.mp4", iter_interrupted_frames())
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.mp4").write_text("existing")
    with pytest.raises(OutputError, match="exists already"):
        write_video(tmp_path / "a.mp4", iter_stereo_frames())
