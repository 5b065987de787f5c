"""Conversion of decoded frames to progressive, upright RGB views with square pixels."""

import threading
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import cast

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, Interpolation

from surgsynth.core.geometry import get_image_size, resize_image
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.stereo import CHECKERBOARD, COLUMNS, LAYOUTS, MONO, ROWS, StereoLayout, View
from surgsynth.core.types import ImageArray
from surgsynth.core.yuv import AnyImage, YuvImage, can_pack_planes
from surgsynth.errors import DataError
from surgsynth.io.video import LAYOUT_TAG
from surgsynth.io.video.container import find_tracks

# FFmpeg's default fast path darkens every channel by more than one intensity level.
SWSCALE_FLAGS = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
MAX_VIEW_ASPECT = 1.9
"""The widest aspect ratio of a camera's view, used to infer whether views are halved."""

# FFmpeg's AVStereo3DType. Type 5 is side by side with quincunx subsampling.
_PACKINGS = {
    1: "horizontal",
    2: "vertical",
    4: "checkerboard",
    5: "horizontal",
    6: "rows",
    7: "columns",
}
_FRAME_SEQUENTIAL = 3
_UNSPECIFIED_COLORSPACE = 2  # FFmpeg's AVColorSpace
_HDR_TRANSFER_FUNCTIONS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


class FrameConverter:
    """Converts the frames of one stream. It is thread-safe.

    Attributes:
        layout: The requested layout, or else the tagged one.
        warnings: Phrases to follow the name of the file.
    """

    def __init__(
        self,
        stream: av.VideoStream,
        first_frame: av.VideoFrame,
        layout: StereoLayout | None,
        default_pixel_aspect: float = 1,
    ) -> None:
        self._quarter_turns, self._is_flipped = _read_orientation(first_frame)
        stored_aspect = float(stream.sample_aspect_ratio or 1)
        stored_aspect = default_pixel_aspect if stored_aspect == 1 else stored_aspect
        self._pixel_aspect = 1 / stored_aspect if self._quarter_turns % 2 else stored_aspect
        self.layout, self._is_swapped = (
            (layout, False) if layout else _read_layout_tag(stream, first_frame, stored_aspect)
        )
        self.warnings = list(_find_warnings(stream, first_frame, self.layout, bool(layout)))
        is_bt709 = _is_untagged_bt709(stream, first_frame)
        self._default_colorspace = Colorspace.ITU709 if is_bt709 else None
        self._lock = threading.Lock()
        self._tone_mapper: Graph | None = None

    def create_lazy_frame(
        self, path: Path, seconds: float, neighbors: Sequence[av.VideoFrame]
    ) -> LazyFrame:
        """Return the middle frame of [previous, current, next], to be converted on demand."""
        return LazyFrame(
            path,
            seconds,
            partial(self._convert_to_views, neighbors),
            load_yuv_views=partial(self._split_yuv_views, neighbors[1]),
        )

    def _convert_to_views(self, neighbors: Sequence[av.VideoFrame]) -> list[View]:
        frame = neighbors[1]
        if self.layout in (ROWS, CHECKERBOARD):  # deinterlacing would mix the views
            image = self._convert_to_rgb(frame)
        elif frame.interlaced_frame:
            image = self._convert_to_rgb(_deinterlace_frame(neighbors))
        else:
            image = self._convert_to_rgb(frame)
            if _is_combed(image[..., 1]):
                image = resize_image(image[::2], get_image_size(image))
        return self._split_views(image)

    def _split_yuv_views(self, frame: av.VideoFrame) -> list[YuvImage]:
        """Return views that share the frame's memory, or none unless it is progressive HD color."""
        is_untagged = frame.colorspace == _UNSPECIFIED_COLORSPACE
        if (
            frame.format.name != "yuv420p"
            or (self._default_colorspace if is_untagged else frame.colorspace) != Colorspace.ITU709
            or frame.color_range == ColorRange.JPEG
            or frame.interlaced_frame
            or (self.layout != MONO and (frame.width % 4 or frame.height % 4))
            or _needs_tone_mapping(frame)
            or not can_pack_planes(self.layout)
        ):
            return []
        planes = get_planes(frame)
        if _is_combed(planes.y):
            return []
        views = [
            YuvImage(y.image, u.image, v.image)
            for y, u, v in zip(*map(self._split_views, planes), strict=True)
        ]
        return views if views[0].is_valid else []

    def _split_views(self, image: ImageArray) -> list[View]:
        if self._is_flipped or self._quarter_turns:
            image = np.rot90(image[::-1] if self._is_flipped else image, self._quarter_turns).copy()
        views = self.layout.split_views(View(image), self._pixel_aspect)
        return views[::-1] if self._is_swapped else views

    def _convert_to_rgb(self, frame: av.VideoFrame) -> ImageArray:
        if _needs_tone_mapping(frame):
            with self._lock:  # frames share one graph, because its lookup tables take seconds
                self._tone_mapper = self._tone_mapper or _build_filter_graph(
                    frame, scale="out_transfer=bt709:out_primaries=bt709", format="rgb24"
                )
                self._tone_mapper.vpush(frame)
                frame = self._tone_mapper.vpull()
        is_untagged = frame.colorspace == _UNSPECIFIED_COLORSPACE
        image = frame.to_ndarray(
            format="gbrp",  # twice as fast as converting directly to packed RGB
            src_colorspace=self._default_colorspace if is_untagged else None,
            src_color_range=frame.color_range,
            interpolation=SWSCALE_FLAGS,
            threads=1,
        )
        return np.ascontiguousarray(image, np.uint8)


def get_planes(frame: av.VideoFrame) -> YuvImage:
    """Return arrays that share the memory of a `yuv420p` frame."""
    return YuvImage(
        *(
            np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
            for plane in frame.planes
        )
    )


def create_video_frame(image: AnyImage) -> av.VideoFrame:
    if not isinstance(image, YuvImage):
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
    frame = av.VideoFrame(*get_image_size(image.y), "yuv420p")
    frame.colorspace = Colorspace.ITU709
    frame.color_range = ColorRange.MPEG
    for destination, plane in zip(get_planes(frame), image, strict=True):
        destination[:] = plane
    return frame


def _needs_tone_mapping(frame: av.VideoFrame) -> bool:
    is_hdr = frame.color_trc in _HDR_TRANSFER_FUNCTIONS
    return is_hdr or frame.color_primaries == ColorPrimaries.BT2020


def _is_untagged_bt709(stream: av.VideoStream, frame: av.VideoFrame) -> bool:
    """Untagged HD is BT.709 by convention, whereas FFmpeg's default is BT.601."""
    if stream.codec_context.name == "mpeg4":  # OpenCV's `VideoWriter` encodes it as BT.601
        return False
    has_chroma = not frame.format.is_rgb and len(frame.format.components) >= 3
    is_hd = frame.width >= 1280 or frame.height >= 720
    return is_hd and has_chroma and frame.colorspace == _UNSPECIFIED_COLORSPACE


def _find_warnings(
    stream: av.VideoStream, frame: av.VideoFrame, layout: StereoLayout, is_layout_explicit: bool
) -> Iterator[str]:
    if layout == ROWS and frame.format.chroma_height(2) == 1 and not frame.interlaced_frame:
        yield (
            "stores rows in 4:2:0, which mixes the chroma of the two views. "
            "Record in 4:2:2 or side by side to keep them separate."
        )
    if layout in (COLUMNS, CHECKERBOARD) and frame.format.chroma_width(2) == 1:
        yield (
            f"stores {layout.name} with subsampling, which mixes the chroma of the two views. "
            "Record in 4:4:4 or side by side to keep them separate."
        )
    if _is_untagged_bt709(stream, frame):
        yield "is HD with no colour matrix tag, so it is read as BT.709."
    track_count = len(find_tracks(cast(InputContainer, stream.container)))
    if track_count > 1 and not is_layout_explicit:
        yield (
            f"has {track_count} video tracks, and only the first is read. If the first two are "
            "the left and right views, pass `stereo='tracks'`."
        )


def _read_orientation(frame: av.VideoFrame) -> tuple[int, bool]:
    """Return the counterclockwise quarter turns, and whether a vertical flip precedes them."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return 0, False
    matrix = np.frombuffer(bytes(side_data), np.int32).tolist()  # [3, 3] in row-major order
    determinant = matrix[0] * matrix[4] - matrix[1] * matrix[3]
    return round(frame.rotation / 90) % 4, determinant < 0


def _read_layout_tag(
    stream: av.VideoStream, frame: av.VideoFrame, pixel_aspect: float
) -> tuple[StereoLayout, bool]:
    """Return the layout that the file declares, and whether the right view is stored first."""
    tags = {key.lower(): value for key, value in stream.container.metadata.items()}
    for layout in LAYOUTS:
        if layout.name == tags.get(LAYOUT_TAG):
            return layout, False
    side_data = frame.side_data.get("STEREO3D")
    if side_data is not None:
        stereo_type, flags = np.frombuffer(bytes(side_data), np.int32)[:2].tolist()
        if stereo_type == _FRAME_SEQUENTIAL:
            raise DataError(
                "The video is tagged as frame-sequential stereo, which is not supported. Convert "
                "it to side by side, or pass `stereo='mono'` to read the views as separate frames."
            )
        # Standard tags do not state whether views are halved, so the aspect ratio decides.
        aspect = frame.width * pixel_aspect / frame.height
        is_half = {"horizontal": aspect < MAX_VIEW_ASPECT, "vertical": 2 * aspect > MAX_VIEW_ASPECT}
        packing = _PACKINGS.get(stereo_type, "none")
        for layout in LAYOUTS:
            if layout.packing == packing and layout.is_half == is_half.get(packing, True):
                return layout, bool(flags & 1)
    return MONO, False


def _deinterlace_frame(neighbors: Sequence[av.VideoFrame]) -> av.VideoFrame:
    frame = neighbors[1]
    graph = _build_filter_graph(frame, bwdif="mode=send_frame")
    for neighbor in neighbors:
        has_same_size = (neighbor.width, neighbor.height) == (frame.width, frame.height)
        graph.vpush(neighbor if has_same_size else frame)
    graph.vpull()
    return graph.vpull()


def _is_combed(plane: ImageArray) -> bool:
    """Whether fields are visible. Capture devices tag interlaced video as progressive."""
    width, height = get_image_size(plane)
    row_count = (height - 2) // 8
    column_count = width // 32
    if not row_count or not column_count:
        return False
    samples = plane[: 8 * row_count + 2, : 32 * column_count : 8].astype(np.float32)
    grid = (column_count, row_count)
    between_fields, within_field = (
        cv2.resize(np.abs(samples[:-2] - shifted), grid, interpolation=cv2.INTER_AREA)
        for shifted in (samples[1:-1], samples[2:])
    )
    combed_count = np.count_nonzero(between_fields > 3 * within_field + 4)
    return bool(combed_count > 1 + between_fields.size // 500)


def _build_filter_graph(frame: av.VideoFrame, **filters: str) -> Graph:
    graph = Graph()
    graph.threads = 1
    source = graph.add_buffer(frame, time_base=frame.time_base or Fraction(1, 1000))
    nodes = [graph.add(name, options) for name, options in filters.items()]
    graph.link_nodes(source, *nodes, graph.add("buffersink")).configure()
    return graph
