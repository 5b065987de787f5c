"""Tracking of captions through the frames of one camera.

OCR is too slow for every frame, and would also find the names printed on instruments. It therefore
runs once on each region whose stroke edges are static. Each detected line becomes a template, and a
frame is masked where it matches a template.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from surgsynth.core.geometry import Window, get_image_size
from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray
from surgsynth.data.burned_in.ocr import detect_lines, is_legible, pad_window

ANALYSIS_SIZE = 720
"""Larger frames are downsampled to this shorter side. Lengths below are pixels at that scale."""
EDGE_THRESHOLD = 28
EDGE_WEIGHT = 40
EDGE_DECAY = 0.93
STATIC_SCORE = 95
"""An edge adds `EDGE_WEIGHT` to its pixel's decaying score, so three recent frames reach this."""
CELL_SIZE = 4
STROKE_CELLS = Size(12, 2)
MIN_STROKE_COUNT = 28
"""Edge crossings within `STROKE_CELLS`. The outline of an object has one or two in each row."""
CROP_PADDING = 16
HIGH_CONTRAST_STEP = 64
MIN_HIGH_CONTRAST_FRACTION = 0.25
MIN_REPEAT_COUNT = 2
REPEAT_CORRELATION = 0.8
MATCH_CORRELATION = 0.3
MARGIN_FRACTION = 0.15
"""Text within this fraction of the border may change between frames. Other text must not."""
MAX_TEMPLATE_COUNT = 64


class EdgeMap(NamedTuple):
    """A frame at the analysis scale, and a [height, width] mask of its edges along x."""

    image: ImageArray
    edges: ImageArray

    @classmethod
    def from_image(cls, image: ImageArray) -> "EdgeMap":
        scale = ANALYSIS_SIZE / min(image.shape[:2])
        if scale < 1:
            image = np.asarray(cv2.resize(image, None, fx=scale, fy=scale))
        return cls(image, _find_edges(image, EDGE_THRESHOLD))


@dataclass
class _Template:
    window: Window
    gradient: np.ndarray
    edge_count: int
    extent: Window
    """The widest static extension of `window` so far, which may be faint in other frames."""


class CaptionTracker:
    """Holds the templates of the captions detected so far in frames of one size."""

    def __init__(self, size: Size) -> None:
        self.frame_count = 0
        self._scores = np.zeros(size[::-1], np.uint8)
        self._scanned = np.zeros(size[::-1], np.uint8)
        self._margin = np.ones(size[::-1], np.uint8)
        Window(0, 0, *size).fit_window(size, 1 - 2 * MARGIN_FRACTION).crop_image(self._margin)[
            :
        ] = 0
        self._templates: deque[_Template] = deque(maxlen=MAX_TEMPLATE_COUNT)

    def add_frame(self, frame: EdgeMap, history: Sequence[EdgeMap]) -> None:
        """Add templates for the captions that become static in `frame`, which follows `history`."""
        self.frame_count += 1
        # The offset cancels rounding, which would keep a small score from reaching 0.
        cv2.addWeighted(self._scores, EDGE_DECAY, frame.edges, EDGE_WEIGHT, -0.5, self._scores)
        static_edges = frame.edges & (self._scores >= STATIC_SCORE)

        def is_caption(window: Window) -> bool:
            if self._is_in_margin(window):
                return bool(
                    2 * window.crop_image(static_edges).sum()
                    >= window.crop_image(frame.edges).sum()
                )
            return _is_repeated(window, frame, history)

        self._add_templates(frame, static_edges, is_caption)
        for template in self._templates:
            extent = _extend_line(template.window, static_edges)
            if extent.width > template.extent.width and self._is_match(template, frame):
                template.extent = extent

    def scan_margins(self, frame: EdgeMap) -> None:
        """Add templates for all text near the border, if too few frames show what is static."""
        self._scanned[:] = 0
        self._add_templates(frame, frame.edges & self._margin, self._is_in_margin)

    def match_captions(self, frame: EdgeMap) -> list[Window]:
        """Return the regions of `frame` that match a template."""
        lines = (template.extent for template in self._templates if self._is_match(template, frame))
        extended_lines = (_extend_line(line, frame.edges) for line in lines)
        size = get_image_size(frame.edges)
        return [pad_window(line, min(line.size) // 2, 1, size) for line in extended_lines]

    def _is_match(self, template: _Template, frame: EdgeMap) -> bool:
        """Match changed text on the line by edge density, and faint text by correlation."""
        window = template.window
        if self._is_in_margin(window):
            word_size = Size(min(window.width, 2 * window.height), window.height)
            max_edge_count = _sum_windows(window.crop_image(frame.edges), word_size).max()
            if 2 * max_edge_count * window.width >= template.edge_count * word_size.width:
                return True
        gradient = _compute_unit_gradient(window.crop_image(frame.image))
        return float((gradient * template.gradient).sum()) >= MATCH_CORRELATION

    def _is_in_margin(self, window: Window) -> bool:
        return bool(window.crop_image(self._margin).any())

    def _add_templates(
        self, frame: EdgeMap, edges: ImageArray, is_caption: Callable[[Window], bool]
    ) -> None:
        new_edges = np.asarray(cv2.subtract(edges, self._scanned), np.uint8)
        for line in self.match_captions(frame):
            line.crop_image(new_edges)[:] = 0
        for cluster in filter(is_caption, _find_stroke_clusters(new_edges)):
            crop = pad_window(cluster, 2 * CROP_PADDING, CROP_PADDING, get_image_size(edges))
            cluster.crop_image(self._scanned)[:] = cv2.dilate(
                cluster.crop_image(edges), np.ones((3, 5), np.uint8)
            )
            for x, y, width, height in detect_lines(crop.crop_image(frame.image)):
                line = Window(crop.x + x, crop.y + y, width, height)
                image = line.crop_image(frame.image)
                edge_count = cv2.countNonZero(line.crop_image(frame.edges))
                if edge_count >= MIN_STROKE_COUNT and is_caption(line) and is_legible(image):
                    gradient = _compute_unit_gradient(image)
                    self._templates.append(_Template(line, gradient, edge_count, line))


def _find_edges(image: ImageArray, threshold: int) -> ImageArray:
    edges = np.zeros(image.shape[:2], np.uint8)
    if image.shape[1] > 1:
        steps = cv2.absdiff(image[:, 1:], image[:, :-1])
        cv2.threshold(steps, threshold, 255, cv2.THRESH_BINARY, steps)
        edges[:, 1:] = cv2.cvtColor(steps, cv2.COLOR_RGB2GRAY) > 0
    return edges


def _is_repeated(window: Window, frame: EdgeMap, history: Sequence[EdgeMap]) -> bool:
    """Return whether `window` has high-contrast edges that recur in `history`."""
    image = window.crop_image(frame.image)
    is_edge = window.crop_image(frame.edges)[:, 1:] > 0
    strong_count = np.count_nonzero(_find_edges(image, HIGH_CONTRAST_STEP))
    if strong_count <= np.count_nonzero(is_edge) * MIN_HIGH_CONTRAST_FRACTION:
        return False
    gradient = _compute_unit_gradient(image, is_edge)
    gradients = (
        _compute_unit_gradient(window.crop_image(other.image), is_edge) for other in history
    )
    correlations = (float((gradient * other).sum()) for other in gradients)
    return sum(value >= REPEAT_CORRELATION for value in correlations) >= MIN_REPEAT_COUNT


def _find_stroke_clusters(edges: ImageArray) -> list[Window]:
    """Return the bounding boxes of the areas where `edges` are as dense as the strokes of text."""
    if cv2.countNonZero(edges) < MIN_STROKE_COUNT or min(edges.shape) <= CELL_SIZE:
        return []
    row_counts = _count_crossings(edges[1:, 1:], edges[1:, :-1], STROKE_CELLS)
    column_counts = _count_crossings(edges[1:, 1:], edges[:-1, 1:], STROKE_CELLS[::-1])
    is_dense = (np.maximum(row_counts, column_counts) >= MIN_STROKE_COUNT).view(np.uint8)
    word_gap_kernel = np.ones((3, 2 * CROP_PADDING // CELL_SIZE + 1), np.uint8)
    clusters = cv2.dilate(is_dense, word_gap_kernel)
    contours, _ = cv2.findContours(clusters, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cell_boxes = map(cv2.boundingRect, contours)
    return [Window(*(CELL_SIZE * value for value in box)) for box in cell_boxes]


def _count_crossings(edges: ImageArray, neighbors: ImageArray, kernel: Sequence[int]) -> np.ndarray:
    """Count the edges that begin within `kernel` cells around each cell."""
    sums = cv2.integral(cv2.subtract(edges, neighbors))[::CELL_SIZE, ::CELL_SIZE]
    return _sum_windows(np.diff(np.diff(sums, axis=0)).astype(np.uint8), kernel)


def _sum_windows(values: np.ndarray, kernel: Sequence[int]) -> np.ndarray:
    return cv2.boxFilter(
        values, cv2.CV_32S, kernel, normalize=False, borderType=cv2.BORDER_CONSTANT
    )


def _extend_line(line: Window, edges: ImageArray) -> Window:
    """Extend `line` over the strokes that continue it, such as a longer name or a clock."""
    if line.height > line.width:
        return line
    inset = line.height // 4
    band = edges[line.y + inset : line.y + line.height - inset]
    is_stroke = band.sum(0, np.uint16) >= max(2, len(band) // 4)
    is_stroke[line.x : line.x + line.width] = True
    columns = np.flatnonzero(is_stroke)
    runs = np.split(columns, np.flatnonzero(np.diff(columns) > line.height) + 1)
    run = next(run for run in runs if run[-1] >= line.x)
    return line._replace(x=int(run[0]), width=int(run[-1] - run[0]) + 1)


def _compute_unit_gradient(
    image: ImageArray, selection: np.ndarray | slice = slice(None)
) -> np.ndarray:
    gradient = image[:, 1:][selection].astype(np.float32) - image[:, :-1][selection]
    return gradient / (np.sqrt(np.square(gradient).sum()) + 1e-6)
