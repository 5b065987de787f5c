"""Videos that surgsynth wrote are not read as inputs from the directory that contains them."""

import pytest

from surgsynth.core.stereo import View
from surgsynth.data.sources import StereoOptions, find_sources
from surgsynth.io.video import is_output_video
from surgsynth.io.video.writer import write_video
from tests.helpers import save_frames
from tests.video_helpers import make_numbered_image, write_numbered_video


def write_output_video(path):
    write_video(path, [(index / 25, [View(make_numbered_image(index))]) for index in range(3)])
    return path


def find_source_names(*inputs):
    return [source.path.name for source in find_sources(inputs, StereoOptions()).sources]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_output_is_tagged_and_holds_no_file_name(tmp_path, suffix):
    path = write_output_video(tmp_path / "jane-doe" / f"jane-doe{suffix}")
    assert is_output_video(path)
    assert b"jane" not in path.read_bytes()
    assert not is_output_video(write_numbered_video(tmp_path / f"source{suffix}", 3))


def test_video_translated_by_version_0_4_is_an_output(tmp_path):
    comment = "Synthetic: restyled by surgsynth. It is not a source of surgery."
    assert is_output_video(write_numbered_video(tmp_path / "a.mp4", 3, tags={"comment": comment}))


def test_unreadable_file_is_not_an_output(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"not a video")
    assert not is_output_video(tmp_path / "a.mp4")


def test_output_is_read_only_when_alone_or_passed_directly(tmp_path):
    output = write_output_video(tmp_path / "translated.mp4")
    assert find_source_names(tmp_path) == ["translated.mp4"]
    write_numbered_video(tmp_path / "source.mp4", 3)
    assert find_source_names(tmp_path) == ["source.mp4"]
    assert "translated.mp4" in find_sources([tmp_path], StereoOptions()).warnings[0]
    assert find_source_names(tmp_path, output) == ["source.mp4", "translated.mp4"]


def test_output_beside_images_is_skipped(tmp_path):
    save_frames(tmp_path / "frames", [make_numbered_image(0)])
    write_output_video(tmp_path / "overlay.mp4")
    assert find_source_names(tmp_path) == ["frames"]
