from pathlib import Path

import pytest

from surgsynth.core.size import Size
from surgsynth.core.types import Box, Frame
from surgsynth.detection.videos import UNNAMED_VIDEO, create_clusters, group_by_video
from surgsynth.io.manifest import ManifestEntry, write_manifest

SIZE = Size(64, 48)
BOXES = (Box("tip", 0.1, 0.1, 0.2, 0.2),)


def create_frames(root, names, boxes=BOXES):
    return [Frame(root / name, SIZE, boxes=boxes) for name in names]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["test/v10/1.png", "test/v9/10.png", "test/v9/2.png"], {"v9": [2, 1], "v10": [0]}),
        (
            ["site/a/images/1.png", "site/b/clip1/1.png", "site/b/clip2/1.png"],
            {"a": [0], "b": [1, 2]},
        ),
        (["images/test/2.png", "images/test/1.png"], {UNNAMED_VIDEO: [1, 0]}),
        (["left/a/1.png", "left/a/2.png", "right/a/1.png"], {"a": [0, 2, 1]}),
    ],
)
def test_images_are_grouped_by_subdirectory_in_natural_order(tmp_path, names, expected):
    assert list(group_by_video(create_frames(tmp_path, names)).items()) == list(expected.items())


def test_video_frames_are_grouped_by_file_in_time_order(tmp_path):
    sources = [("a.mp4", 2), ("b.mp4", 0), ("a.mp4", 0)]
    frames = [Frame(tmp_path / name, SIZE, time=time) for name, time in sources]
    assert group_by_video(frames) == {"a.mp4": [2, 0], "b.mp4": [1]}


def test_prepared_frames_are_grouped_by_the_case_in_the_manifest(tmp_path):
    cases = {"images/test/z.png": "p1", "images/test/a.png": "p1", "images/test/b.png": "p2"}
    entries = [ManifestEntry(file=file, synthetic=False, case=case) for file, case in cases.items()]
    write_manifest(tmp_path, entries)
    frames = create_frames(tmp_path, [*sorted(cases), "images/test/added.png"])
    assert group_by_video(frames) == {"p1": [2, 0], "p2": [1], UNNAMED_VIDEO: [3]}


def test_clusters_are_videos_only_if_five_have_boxes(tmp_path):
    frames = create_frames(tmp_path, [f"{video}/1.png" for video in "abcd"])
    assert create_clusters(frames + create_frames(tmp_path, ["e/1.png"], ())).unit == "block"
    clusters = create_clusters(frames + create_frames(tmp_path, ["e/1.png", "e/2.png"]))
    assert clusters == ("video", [[0], [1], [2], [3], [4, 5]])


def test_blocks_are_contiguous_and_do_not_span_videos(tmp_path):
    names = [Path("a" if index < 7 else "b", f"{index}.png") for index in range(30)]
    unit, blocks = create_clusters(create_frames(tmp_path, names))
    assert (unit, len(blocks), blocks[:2]) == ("block", 10, [[0, 1, 2, 3], [4, 5, 6]])
    assert [index for block in blocks for index in block] == list(range(30))


def test_only_video_is_named_after_its_subdirectory(tmp_path):
    assert group_by_video([Frame(tmp_path / "v06/1.png", SIZE, category="v06")]) == {"v06": [0]}
