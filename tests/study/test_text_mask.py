import numpy as np
import pytest

from surgsynth import create_study
from surgsynth.io.images import read_image
from surgsynth.io.video.reader import VideoReader
from tests.captions import count_caption_pixels, render_captioned_frames, render_frame
from tests.helpers import save_frames
from tests.video_helpers import encode_video


@pytest.mark.parametrize("keep_text", [False, True])
def test_text_in_real_items_is_masked_in_every_item(tmp_path, keep_text):
    real = save_frames(tmp_path / "real", render_captioned_frames(4))
    synthetic = save_frames(tmp_path / "synthetic", map(render_frame, range(4)))
    result = create_study(synthetic, tmp_path / "out", real=real, size=160, keep_text=keep_text)
    images = np.array([read_image(path) for path in (tmp_path / "out/media").iterdir()])
    assert len(result.masked_text) == (0 if keep_text else 1)
    assert sum(count_caption_pixels(image) > 0 for image in images) == (4 if keep_text else 0)
    assert images[:, 6:12, 5:60].any((1, 2, 3)).tolist() == 8 * [keep_text]


def test_text_in_clips_is_masked(tmp_path):
    encode_video(tmp_path / "real.mp4", render_captioned_frames(12))
    encode_video(tmp_path / "synthetic.mp4", list(map(render_frame, range(12))))
    create_study(tmp_path / "synthetic.mp4", tmp_path / "out", real=tmp_path / "real.mp4")
    clips = [VideoReader(path) for path in (tmp_path / "out/media").iterdir()]
    images = [frame.load_views()[0].image for clip in clips for frame in clip.iter_frames()]
    assert len(images) == 24
    assert not any(map(count_caption_pixels, images))
