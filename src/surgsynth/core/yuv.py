"""Images in the pixel format of HD video, which need no conversion between decoder and encoder."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from surgsynth.core.geometry import get_image_size
from surgsynth.core.size import Size
from surgsynth.core.stereo import StereoLayout
from surgsynth.core.types import ImageArray

LUMA_SCALE = 219 / 255
RGB_TO_YUV = np.array(
    [[0.2126, 0.7152, 0.0722], [-0.114572, -0.385428, 0.5], [0.5, -0.454153, -0.045847]]
) * [[LUMA_SCALE], [224 / 255], [224 / 255]]
YUV_BLACK = (16, 128, 128)
"""In 8-bit values, `yuv = RGB_TO_YUV @ rgb + YUV_BLACK`."""


class YuvImage(NamedTuple):
    """Limited-range BT.709 in 4:2:0: `u` and `v` have half the width and height of `y`."""

    y: ImageArray
    u: ImageArray
    v: ImageArray

    @property
    def is_valid(self) -> bool:
        """False after an operation on each plane has given `y` an odd width or height."""
        return self.y.shape == tuple(2 * length for length in self.u.shape)


type AnyImage = ImageArray | YuvImage


def get_view_size(view: AnyImage) -> Size:
    return get_image_size(view.y if isinstance(view, YuvImage) else view)


def can_pack_planes(layout: StereoLayout) -> bool:
    """Whether each chroma sample of a 4:2:0 frame in `layout` belongs to one view."""
    return layout.packing in ("none", "horizontal", "vertical")


def join_images(views: Sequence[AnyImage], layout: StereoLayout) -> AnyImage:
    """Pack views of one type. `YuvImage` views require `can_pack_planes(layout)`."""
    if not isinstance(views[0], YuvImage):
        return layout.join_images(cast(Sequence[ImageArray], views))
    y, u, v = map(layout.join_images, zip(*views, strict=True))
    return YuvImage(y, u, v)
