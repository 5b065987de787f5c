"""Reduction and encoding of views for the live page."""

from collections.abc import Sequence

import cv2
import numpy as np

from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray
from surgsynth.core.yuv import AnyImage, YuvImage
from surgsynth.io.video.frame_conversion import create_video_frame

JPEG_QUALITY = 88


def choose_reduced_size(size: Size, min_sizes: Sequence[Size]) -> Size:
    """Halve each side of `size` that stays even, and at least that of all `min_sizes`.

    Other ratios take longer to resize than they save.
    """
    width, height = (
        length // 2 if length % 4 == 0 and length // 2 >= max(min_lengths) else length
        for length, *min_lengths in zip(size, *min_sizes, strict=True)
    )
    return Size(width, height)


def reduce_view(view: AnyImage, size: Size) -> AnyImage:
    """Resize to a result of `choose_reduced_size`. At half size, bilinear is a box filter."""

    def resize(image: ImageArray, divisor: int = 1) -> ImageArray:
        return np.asarray(cv2.resize(image, (size.width // divisor, size.height // divisor)))

    if isinstance(view, YuvImage):
        return YuvImage(resize(view.y), resize(view.u, 2), resize(view.v, 2))
    return resize(view)


def encode_jpeg(view: AnyImage) -> bytes:
    bgr: np.ndarray
    if isinstance(view, YuvImage):  # one level too dark, but nine times as fast as `SWSCALE_FLAGS`
        bgr = create_video_frame(view).to_ndarray(format="bgr24", threads=1)
    else:
        bgr = cv2.cvtColor(view, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
