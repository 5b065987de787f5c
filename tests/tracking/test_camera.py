import cv2
import numpy as np
import pytest

from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import Scene
from surgsynth.tracking.camera import CameraMotionDetector


@pytest.fixture(scope="module")
def background():
    return Scene(0, Size(240, 180)).render_frame(0).left


def detect_motion(render_image):
    detector = CameraMotionDetector()
    for time in np.arange(0, 4, 0.25):
        detector.update(time, render_image(time))
    return detector.get_intervals()


@pytest.mark.parametrize(("shift", "zoom"), [(20, 0), (0, 0.15)])
def test_pan_and_zoom_are_found_inside_a_black_border(background, shift, zoom):
    mask = cv2.circle(np.zeros_like(background), (120, 90), 75, (1, 1, 1), cv2.FILLED)

    def render_image(time):
        progress = np.clip(time - 1, 0, 1)
        matrix = cv2.getRotationMatrix2D((120, 90), 0, 1 + zoom * progress)
        matrix[0, 2] += shift * progress
        return mask * cv2.warpAffine(background, matrix, (240, 180))

    assert detect_motion(render_image) == [(1, 2)]


def test_large_tool_and_changing_light_are_not_camera_motion(background):
    def render_image(time):
        image = (background * (1 - 0.1 * time)).astype(np.uint8)
        left = round(30 * time)
        image[:, left : left + 70] = background[::-1, :70, ::-1]
        return image

    assert detect_motion(render_image) == []


@pytest.mark.parametrize("level", [0, 128])
def test_blank_frames_are_static(level):
    assert detect_motion(lambda _: np.full((9, 64, 3), level, np.uint8)) == []
