import cv2
import numpy as np
import pytest
from PIL import Image

from surgsynth import prepare
from tests.helpers import read_manifest_entries, save_frames
from tests.video_helpers import encode_video, render_scene

SIZE = (320, 240)


def render_images(count=20):
    return [render_scene(index, size=SIZE).left for index in range(count)]


def blur_image(image):
    return cv2.GaussianBlur(image, (0, 0), 3)


def write_video(directory, images):
    return encode_video(directory / "a.mp4", images, rate=1, options={"crf": "12"})


def collect_drop_reasons(directory, images, **options):
    """Prepare `images`, and map the index of each dropped one to its reason."""
    result = prepare(save_frames(directory / "in", images), directory / "out", **options)
    entries = read_manifest_entries(result.out)
    return {int(entry["source"][:-4]): entry["dropped"] for entry in entries if entry["dropped"]}


@pytest.fixture
def degraded_images():
    """One image for each drop reason."""
    images = render_images(6)
    noise = np.random.default_rng(0).normal(0, 1.5, images[0].shape)
    return {
        "blurred": blur_image(images[1]),
        "fogged": 0.25 * images[2] + 150,
        "dark": 0.15 * images[3],
        "overexposed": 3.5 * images[4],
        "blank": np.full_like(images[0], (0, 0, 200)),
        "duplicate": 0.96 * images[5] + noise,
    }


def test_each_degradation_is_dropped_with_its_reason(tmp_path, degraded_images):
    images = [*render_images(), *degraded_images.values()]
    assert collect_drop_reasons(tmp_path, images) == dict(enumerate(degraded_images, 20))


def test_keep_all_drops_nothing(tmp_path, degraded_images):
    images = [*render_images(), *degraded_images.values()]
    assert collect_drop_reasons(tmp_path, images, keep_all=True) == {}


@pytest.mark.parametrize(
    "transform",
    [lambda image: 0.15 * image, blur_image, lambda image: 0.3 * image + 140],
    ids=["dim", "smooth", "hazy"],
)
def test_quality_baseline_is_per_source(tmp_path, transform):
    images = render_images()
    save_frames(tmp_path / "in/original", images)
    save_frames(tmp_path / "in/transformed", map(transform, images))
    assert prepare(tmp_path / "in", tmp_path / "out").dropped in ({}, {"duplicate": 1})


def test_burned_in_text_does_not_hide_blur(tmp_path):
    images = render_images()
    captioned = [
        cv2.putText(image.copy(), "12:30:05", (8, 22), 0, 0.6, 3 * [255])
        for image in [*images, blur_image(images[1])]
    ]
    assert collect_drop_reasons(tmp_path, captioned) == {20: "blurred"}


def test_thin_tool_moving_over_static_scene_is_not_a_duplicate(tmp_path):
    (background,) = render_images(1)
    images = [
        cv2.line(background.copy(), (x, 100), (x + 20, 120), (210, 210, 210), 3)
        for x in range(20, 260, 20)
    ]
    assert collect_drop_reasons(tmp_path, [*images, images[3]]) == {12: "duplicate"}


def test_labeled_frames_are_never_dropped(tmp_path, degraded_images):
    source = save_frames(tmp_path / "in", [*render_images(), *degraded_images.values()])
    for path in list(source.iterdir()):
        path.with_suffix(".txt").write_text("0 0.5 0.5 0.2 0.2")
    assert prepare(source, tmp_path / "out").kept == 26


def test_one_blurred_view_drops_the_stereo_pair(tmp_path):
    scenes = [render_scene(index, size=SIZE) for index in range(12)]
    pairs = [[scene.left, scene.right] for scene in scenes]
    pairs[4][1] = blur_image(pairs[4][1])
    video = write_video(tmp_path, list(map(np.hstack, pairs)))
    result = prepare(video, tmp_path / "out", stereo="side-by-side")
    assert (result.dropped, result.images) == ({"blurred": 1}, 22)
    (dropped,) = [entry for entry in read_manifest_entries(result.out) if not entry["file"]]
    assert (dropped["time"], dropped["eye"]) == (4, "both")


def test_borders_are_cropped_if_the_first_frames_are_black(tmp_path):
    padded = [np.pad(image, ((8, 24), (48, 16), (0, 0))) for image in render_images(10)]
    video = write_video(tmp_path, [0 * padded[0]] * 3 + padded)
    result = prepare(video, tmp_path / "out")
    assert result.dropped == {"blank": 3}
    entries = read_manifest_entries(result.out)
    assert {tuple(entry["window"]) for entry in entries if entry["file"]} == {(48, 8, *SIZE)}
    prepare(video, tmp_path / "all", keep_all=True)
    assert {Image.open(path).size for path in (tmp_path / "all").rglob("*.png")} == {(384, 272)}


def test_report_suggests_the_time_range_of_color_outliers(tmp_path):
    images = render_images(16)
    images[12:] = [image[..., ::-1] for image in images[12:]]
    video = write_video(tmp_path, images)
    result = prepare(video, tmp_path / "out")
    assert result.colour_outliers == 4
    assert "--exclude a.mp4@0:11.5-0:15.5" in result.report.read_text()
    result = prepare(video, tmp_path / "excluded", exclude="a.mp4@0:11.5-0:15.5")
    assert (result.colour_outliers, result.dropped) == (0, {"excluded": 4})
    assert result.report.read_text().count("<img") == 12
