"""The second pass over a video, which draws each tool's position and trail on its left view."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageColor

from surgsynth.core.geometry import resize_image
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.stereo import View
from surgsynth.core.types import ImageArray
from surgsynth.data.sources import FrameSource
from surgsynth.io.video.writer import write_video
from surgsynth.reports.visualization import PALETTE
from surgsynth.tracking.observations import Timeline
from surgsynth.tracking.tracks import Track, merge_points
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.progress import track_progress

TRAIL_SECONDS = 2.0
FRACTION_BITS = 4
"""OpenCV draws at subpixel positions that are given in fixed point."""
BLACK = (0, 0, 0)


def write_overlay(
    path: Path, source: FrameSource, timeline: Timeline, tracks: Sequence[Track]
) -> None:
    points, track_indices = merge_points(tracks)
    times = np.ascontiguousarray(points["time"])

    def draw_frame(frame: LazyFrame) -> tuple[float, list[View]]:
        time = frame.time or 0
        image = resize_image(frame.load_images()[0], timeline.size).copy()
        window = slice(*np.searchsorted(times, [time - TRAIL_SECONDS, time], "right"))
        for row, index in enumerate(track_indices[window][times[window] == time]):
            trail = points[window][track_indices[window] == index]
            trail = trail[trail["segment"] == trail["segment"][-1]]
            color = ImageColor.getrgb(PALETTE[index % len(PALETTE)])
            is_filled = bool(np.isnan(trail["score"][-1]))
            _draw_trail(image, trail["position"], color, is_filled)
            _draw_legend_entry(image, row, tracks[index].name + " (filled)" * is_filled, color)
        return time, [View(image)]

    frames = track_progress(source.iter_frames(), "Drawing", len(timeline.times))
    write_video(path, map_with_prefetch(draw_frame, frames))


def _draw_trail(
    image: ImageArray, positions: np.ndarray, color: Sequence[int], is_filled: bool
) -> None:
    """Draw a line that ends in a disk, whose center is black if the position fills a gap."""
    line_width = max(1, round(max(image.shape) / 400))
    # OpenCV's coordinates are those of pixel centers.
    vertices = np.round((positions - 0.5) * 2**FRACTION_BITS).astype(np.int32)
    for line_color, width in ((BLACK, line_width + 2), (color, line_width)):
        cv2.polylines(image, [vertices], False, line_color, width, cv2.LINE_AA, FRACTION_BITS)
    center = vertices[-1].tolist()
    radius = 3 * line_width << FRACTION_BITS
    for disk_color, width in ((BLACK if is_filled else color, cv2.FILLED), (color, line_width)):
        cv2.circle(image, center, radius, disk_color, width, cv2.LINE_AA, FRACTION_BITS)


def _draw_legend_entry(image: ImageArray, row: int, text: str, color: Sequence[int]) -> None:
    """Draw in the top left corner. Beside a tip, `text` would hide what the tool works on."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    font_scale = max(0.35, max(image.shape) / 1200)
    (width, _), _ = cv2.getTextSize(text, font, font_scale, 1)
    margin = round(10 * font_scale)
    bottom = 4 * margin * (row + 1)
    cv2.rectangle(image, (0, bottom - 4 * margin), (width + 2 * margin, bottom), BLACK, cv2.FILLED)
    cv2.putText(image, text, (margin, bottom - margin), font, font_scale, color, 1, cv2.LINE_AA)
