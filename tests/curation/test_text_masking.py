import base64
import io
import json
import re

import cv2
import numpy as np
import pytest
from PIL import Image

from surgsynth import DataError, prepare
from surgsynth.core.types import SyntheticOrigin
from surgsynth.io.images import read_image
from surgsynth.io.manifest import ManifestEntry, read_manifest, write_manifest
from tests.captions import count_caption_pixels, draw_caption, render_captioned_frames, render_frame
from tests.helpers import invoke_command, save_frames, write_image
from tests.video_helpers import encode_video


def count_captioned_images(dataset):
    return sum(count_caption_pixels(read_image(path)) > 0 for path in dataset.rglob("*.png"))


def count_captioned_report_images(dataset):
    encoded = re.findall(r"base64,([^\"]+)", (dataset / "report.html").read_text())
    images = [Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB") for data in encoded]
    assert images
    return sum(count_caption_pixels(image) > 0 for image in images)


def test_each_video_is_masked_and_reported(tmp_path):
    encode_video(tmp_path / "in/a.mp4", render_captioned_frames(10), rate=1)
    frames = render_captioned_frames(10, text="ROSSI, Luca", position=(200, 210))
    encode_video(tmp_path / "in/b.mp4", frames, rate=1)
    result = invoke_command("prepare", tmp_path / "in", "--out", tmp_path / "out", "--json")
    first, second = json.loads(result.stdout)["masked_text"]
    assert (first["source"], first["frame_count"]) == (str(tmp_path / "in/a.mp4"), 10)
    assert first["y"] < 12
    assert 190 < second["y"] < 215
    assert count_captioned_images(tmp_path / "out") == 0
    assert count_captioned_report_images(tmp_path / "out") == 0
    assert "Text was masked in 20 kept frames" in (tmp_path / "out/report.html").read_text()


def test_dropped_frames_and_outliers_leak_no_caption(tmp_path, caplog):
    images = [render_frame(index) for index in range(12)]
    images[3] = cv2.GaussianBlur(images[3], (0, 0), 3)
    images[5] = images[4]
    images[7] = images[7] // 8
    images[9] = images[9][..., ::-1]
    save_frames(tmp_path / "in", map(draw_caption, images))
    result = prepare(tmp_path / "in", tmp_path / "out")
    assert result.dropped == {"blurred": 1, "duplicate": 1, "dark": 1}
    assert result.colour_outliers == 1
    assert count_captioned_report_images(result.out) == 0
    report = re.sub(r"base64,[^\"]+", "", result.report.read_text())
    manifest = (result.out / "manifest.json").read_text()
    for text in (report, manifest, repr(result), result.summary(), caplog.text):
        assert not re.search("DOE|JANE", text)


def test_frame_is_not_written_unsearched_after_a_transient_read_error(tmp_path, monkeypatch):
    save_frames(tmp_path / "in", render_captioned_frames(3))
    failing_names = {"001.png"}

    def read_image_or_fail_once(path):
        if path.name in failing_names:
            failing_names.clear()
            raise DataError("Input/output error")
        return read_image(path)

    monkeypatch.setattr("surgsynth.data.sources.read_image", read_image_or_fail_once)
    result = prepare(tmp_path / "in", tmp_path / "out", keep_all=True)
    assert (result.kept, len(result.unreadable)) == (2, 1)
    assert count_captioned_images(result.out) == 0


def test_keep_text_option_keeps_captions(tmp_path):
    save_frames(tmp_path / "in", render_captioned_frames(4))
    result = invoke_command("prepare", tmp_path / "in", "--out", tmp_path / "out", "--keep-text")
    assert "Masked" not in result.stdout
    assert count_captioned_images(tmp_path / "out") == 4
    assert count_captioned_report_images(tmp_path / "out") >= 4


@pytest.mark.parametrize(
    "options", [{"keep_all": True}, {"crop": "40,0,200,200"}, {"size": 160}, {"crops": 2}]
)
def test_text_is_masked_under_other_options(tmp_path, options):
    save_frames(tmp_path / "in", render_captioned_frames(4, position=(60, 20)))
    result = prepare(tmp_path / "in", tmp_path / "out", **options)
    assert "Masked burned-in text" in result.summary()
    assert count_captioned_images(tmp_path / "out") == 0


def test_caption_in_one_stereo_view_is_masked_in_both(tmp_path):
    pairs = zip(render_captioned_frames(4), map(render_frame, range(4)), strict=True)
    save_frames(tmp_path / "in", map(np.hstack, pairs))
    (entry,) = prepare(tmp_path / "in", tmp_path / "out", stereo="side-by-side").masked_text
    images = [read_image(path) for path in (tmp_path / "out").rglob("*.png")]
    assert len(images) == 8
    assert not any(entry.window.crop_image(image).any() for image in images)
    assert count_captioned_report_images(tmp_path / "out") == 0


def test_synthetic_frames_keep_origin_and_training_digests(tmp_path):
    origin = SyntheticOrigin("model-digest", 7)
    write_image(tmp_path / "in/images/train/0.png")
    entry = ManifestEntry(file="images/train/0.png", synthetic=True, origin=origin)
    write_manifest(tmp_path / "in", [entry], ["a", "b"])
    manifest = read_manifest(prepare(tmp_path / "in", tmp_path / "out", keep_all=True).out)
    assert (manifest.frames[0].origin, manifest.learnt_from) == (origin, ["a", "b"])
