"""Text line detection with the PP-OCR models that the `rapidocr` wheel contains.

OpenCV runs them, offline. Recognition only scores a line, and its characters are never decoded.
"""

import threading
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from surgsynth.core.geometry import Window, get_image_size, resize_image
from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray

DETECTION_MODEL = "rapidocr/models/PP-OCRv6_det_small.onnx"
RECOGNITION_MODEL = "rapidocr/models/PP-OCRv6_rec_small.onnx"
DETECTION_STRIDE = 32
RECOGNITION_SIZE = Size(320, 48)
"""The maximum width that is scored, and the model's input height."""
PIXEL_THRESHOLD = 0.3
MIN_LINE_SCORE = 0.6
"""Mean text probability in the axis-aligned box, which a slanted line does not fill."""
MIN_ASPECT_RATIO = 1.6
"""The minimum for the expanded box. It rejects instrument logos, which are nearly square."""
UNCLIP_RATIO = 2.0
"""The detector predicts shrunken lines. PP-OCR expands them by 1.6, which clips descenders."""
MIN_CHARACTER_COUNT = 3
MIN_CHARACTER_CONFIDENCE = 0.6

_inference_lock = threading.Lock()


def detect_lines(image: ImageArray) -> Iterator[Window]:
    """Yield the bounding box of each horizontal or vertical line that may be text."""
    width, height = get_image_size(image)
    padding = 0, -height % DETECTION_STRIDE, 0, -width % DETECTION_STRIDE
    padded = np.asarray(cv2.copyMakeBorder(image, *padding, cv2.BORDER_REPLICATE), np.uint8)
    probabilities = _run_model(DETECTION_MODEL, padded)[0, :height, :width]
    is_text = (probabilities > PIXEL_THRESHOLD).view(np.uint8)
    contours, _ = cv2.findContours(is_text, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        box = Window(*cv2.boundingRect(contour))
        score = probabilities[box.y : box.y + box.height, box.x : box.x + box.width].mean()
        if min(box.size) >= 3 and score >= MIN_LINE_SCORE:
            offset = UNCLIP_RATIO * box.width * box.height / (2 * sum(box.size))
            line = pad_window(box, round(offset), round(offset), Size(width, height))
            if max(line.size) >= MIN_ASPECT_RATIO * min(line.size):
                yield line


def is_legible(line: ImageArray) -> bool:
    """Return whether `line` contains characters, and not specular highlights or serrations."""
    height, width, _ = line.shape
    rotations = [0] if width > height else [1, 3]
    # Colored text as bright as its background is legible only in a single channel.
    channel = np.abs(np.diff(line.astype(np.int16), axis=1)).sum((0, 1)).argmax()
    variants = product((line, line[..., 3 * [channel]]), rotations)
    return any(_has_characters(np.ascontiguousarray(np.rot90(*variant))) for variant in variants)


def pad_window(window: Window, x_padding: int, y_padding: int, bounds: Size) -> Window:
    left = max(0, window.x - x_padding)
    top = max(0, window.y - y_padding)
    right = min(bounds.width, window.x + window.width + x_padding)
    bottom = min(bounds.height, window.y + window.height + y_padding)
    return Window(left, top, right - left, bottom - top)


def _has_characters(line: ImageArray) -> bool:
    max_width, height = RECOGNITION_SIZE
    width = max(height, round(line.shape[1] * height / line.shape[0] / 8) * 8)
    resized = resize_image(line, Size(width, height))[:, :max_width]
    probabilities = _run_model(RECOGNITION_MODEL, resized)
    tokens = probabilities.argmax(1)
    is_character = (tokens > 0) & (np.diff(tokens, prepend=0) != 0)  # CTC: token 0 is the blank
    confidences = probabilities.max(1)[is_character]
    return len(confidences) >= MIN_CHARACTER_COUNT and confidences.mean() > MIN_CHARACTER_CONFIDENCE


def _run_model(model_file: str, image: ImageArray) -> NDArray[np.float32]:
    """Run a model on an RGB `image`, converted to BGR in [-1, 1]."""
    blob = cv2.dnn.blobFromImage(image, 1 / 127.5, mean=(127.5,) * 3, swapRB=True)
    with _inference_lock:
        network = _load_model(model_file)
        network.setInput(blob)
        return np.array(network.forward()[0], np.float32)


@cache
def _load_model(model_file: str) -> cv2.dnn.Net:
    # Load from bytes, because OpenCV cannot open a non-ASCII path on Windows.
    content = distribution("rapidocr").locate_file(model_file).read_bytes()
    return cv2.dnn.readNetFromONNX(np.frombuffer(content, np.uint8))
