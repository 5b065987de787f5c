"""Frames with burned-in captions. The captions are green, which the rendered scene never is."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tests.video_helpers import render_scene

FRAME_SIZE = (320, 240)
CAPTION_COLOR = (0, 255, 0)


def render_frame(index):
    return render_scene(index % 12, size=FRAME_SIZE).left


def draw_caption(image, text="DOE, JANE 1961", position=(8, 8), size=16, color=CAPTION_COLOR):
    canvas = Image.fromarray(image)
    ImageDraw.Draw(canvas).text(position, text, color, ImageFont.load_default(size))
    return np.array(canvas)


def render_captioned_frames(count, **caption_options):
    return [draw_caption(render_frame(index), **caption_options) for index in range(count)]


def count_caption_pixels(image):
    red, green, blue = np.moveaxis(np.asarray(image, int), -1, 0)
    return int((green - np.maximum(red, blue) > 60).sum())
