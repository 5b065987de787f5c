"""Writes the procedural scene as a stereo video."""

from pathlib import Path

import cv2
import numpy as np

from surgsynth.core.size import Size
from surgsynth.core.stereo import SIDE_BY_SIDE, View
from surgsynth.data.procedural.dataset import create_patient_scene
from surgsynth.io.video.writer import write_video
from surgsynth.utils.progress import track_progress

DURATION_SECONDS = 24
FRAME_RATE = 4


def write_scene_video(path: Path, size: Size, seed: int = 0) -> None:
    """Write a side-by-side video with typical defects: borders, blur, smoke and frozen frames."""
    scene = create_patient_scene(seed, 0, size)

    def render_views(seconds: float) -> list[View]:
        rendered = scene.render_frame(min(seconds, DURATION_SECONDS - 3))
        images = [rendered.left, rendered.right]
        if 4 <= seconds < 6:
            images = [
                np.asarray(cv2.GaussianBlur(image, (0, 0), size.width / 100)) for image in images
            ]
        if 12 <= seconds < 14:
            images = [image // 4 + 140 for image in images]
        return [View(np.pad(image, ((0, 0), (32, 32), (0, 0)))) for image in images]

    times = [index / FRAME_RATE for index in range(DURATION_SECONDS * FRAME_RATE)]
    frames = ((seconds, render_views(seconds)) for seconds in track_progress(times, "Rendering"))
    write_video(path, frames, SIDE_BY_SIDE, is_output=False)
