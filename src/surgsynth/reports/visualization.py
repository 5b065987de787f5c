"""Drawing boxes on a copy of an RGB uint8 image of shape [height, width, 3]."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from surgsynth.core.geometry import get_image_size
from surgsynth.core.types import Box, Detection, ImageArray

# These contrast with both tissue and steel.
PALETTE = ("#00e5a0", "#ffd400", "#35b8ff", "#ff66e0", "#ff8c1a", "#b4ff3c", "#b79bff", "#6ff7ff")

_load_font = cache(ImageFont.load_default)


def draw_detections(
    image: ImageArray,
    detections: Sequence[Detection],
    classes: Sequence[str],
    labels: Sequence[Box] = (),
) -> ImageArray:
    """Draw `detections` in their class colors, over the ground-truth `labels` in white."""
    annotations = [(box, "", "white") for box in labels]
    for box, confidence in detections:
        annotations.append((box, f"{box.name} {confidence:.2f}", _get_color(box, classes)))
    return _draw_boxes(image, annotations)


def draw_labels(image: ImageArray, labels: Sequence[Box], classes: Sequence[str]) -> ImageArray:
    return _draw_boxes(image, [(box, box.name, _get_color(box, classes)) for box in labels])


def _get_color(box: Box, classes: Sequence[str]) -> str:
    return PALETTE[classes.index(box.name) % len(PALETTE)]


def _draw_boxes(image: ImageArray, annotations: Sequence[tuple[Box, str, str]]) -> ImageArray:
    size = get_image_size(image)
    line_width = max(1, round(max(size) / 400))
    font_size = max(10, round(max(size) / 40))
    canvas = Image.fromarray(image)
    draw = ImageDraw.Draw(canvas)
    for box, caption, color in annotations:
        box_xyxy = box.to_pixels(size)
        draw.rectangle(box_xyxy, outline=color, width=line_width)
        position = box_xyxy[0], max(0, box_xyxy[1] - 1.3 * font_size)
        draw.text(position, caption, color, _load_font(font_size), stroke_width=1, stroke_fill=0)
    return np.array(canvas)
