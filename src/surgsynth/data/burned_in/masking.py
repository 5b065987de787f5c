"""Detection, masking and reporting of burned-in text in a stream of frames."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from surgsynth.core.geometry import Window, get_image_size
from surgsynth.core.size import Size
from surgsynth.core.types import Frame, ImageArray
from surgsynth.data.burned_in.tracker import CaptionTracker, EdgeMap
from surgsynth.data.frame_loader import ResizeFunction, load_frames
from surgsynth.io.filenames import make_printable
from surgsynth.io.images import resize_and_center_crop
from surgsynth.utils.concurrency import map_with_prefetch

LOOKAHEAD_BYTES = 128 * 2**20
MIN_LOOKAHEAD = 8
MAX_LOOKAHEAD = 48
"""Frames are buffered, so that a caption is also masked in those that precede its detection."""
MAX_TRACKER_COUNT = 32
MAX_REPORTED_REGIONS = 10


def find_text_regions[Item](
    items: Iterable[Item],
    get_views: Callable[[Item], Sequence[ImageArray]],
    get_source: Callable[[Item], Path | None] = lambda item: None,
) -> Iterator[tuple[Item, list[Window]]]:
    """Yield each of `items`, in order, with the regions that contain burned-in text.

    `get_views` returns an item's decoded images: one, a stereo pair of one size, or none. The
    regions apply to every view. `get_source` identifies the video or directory of an item, if
    `items` has several.
    """

    @lru_cache(MAX_TRACKER_COUNT)
    def get_tracker(source: Path | None, view_index: int, size: Size) -> CaptionTracker:
        return CaptionTracker(size)

    pending: deque[tuple[Item, list[tuple[CaptionTracker, EdgeMap]]]] = deque()

    def pop_oldest() -> tuple[Item, list[Window]]:
        item, tracked_views = pending.popleft()
        regions = []
        for (tracker, edge_map), view in zip(tracked_views, get_views(item), strict=True):
            if tracker.frame_count <= MIN_LOOKAHEAD:
                tracker.scan_margins(edge_map)
            scale = len(view) / len(edge_map.image)
            regions += [_scale_window(line, scale) for line in tracker.match_captions(edge_map)]
        return item, _merge_windows(regions)

    for item in items:
        views = get_views(item)
        tracked_views = []
        for view_index, view in enumerate(views):
            edge_map = EdgeMap.from_image(view)
            tracker = get_tracker(get_source(item), view_index, get_image_size(edge_map.image))
            history = [past for _, pairs in pending for owner, past in pairs if owner is tracker]
            tracker.add_frame(edge_map, history[-MIN_LOOKAHEAD:])
            tracked_views.append((tracker, edge_map))
        pending.append((item, tracked_views))
        capacity = LOOKAHEAD_BYTES // (2 * sum(view.nbytes for view in views) or 1)
        while len(pending) > min(max(capacity, MIN_LOOKAHEAD), MAX_LOOKAHEAD):
            yield pop_oldest()
    while pending:
        yield pop_oldest()


def mask_regions(image: ImageArray, regions: Sequence[Window]) -> ImageArray:
    """Return `image` with `regions` filled with black. `image` itself is not modified."""
    masked = image.copy() if regions else image
    for region in regions:
        region.crop_image(masked)[:] = 0
    return masked


@dataclass(frozen=True)
class MaskedText:
    """A region of one video or image directory in which text was masked.

    The coordinates are pixels of one view's upright frame, before any crop or resize.

    Attributes:
        source: The path of the video or directory.
        x: The left edge.
        y: The top edge.
        width: The region's width.
        height: The region's height.
        frame_count: Number of frames in which part of the region was masked.
    """

    source: str
    x: int
    y: int
    width: int
    height: int
    frame_count: int

    @property
    def window(self) -> Window:
        """The region as a `Window`."""
        return Window(self.x, self.y, self.width, self.height)


class MaskLog:
    """Collects the masked regions of each source, merging those that overlap."""

    def __init__(self) -> None:
        self._counts: dict[Path, dict[Window, int]] = {}

    def add(self, path: Path, time: float | None, regions: Sequence[Window]) -> None:
        """Record the regions of one frame: an image file, or a video's frame at `time`."""
        if regions:
            source = _get_source(path, time)
            counts = self._counts.get(source, {})
            self._counts[source] = {
                merged: sum(counts[window] for window in counts if _has_overlap(window, merged))
                + any(_has_overlap(region, merged) for region in regions)
                for merged in _merge_windows([*counts, *regions])
            }

    @property
    def entries(self) -> list[MaskedText]:
        """The merged regions of every source."""
        return [
            MaskedText(make_printable(str(source)), *window, frame_count)
            for source, counts in self._counts.items()
            for window, frame_count in counts.items()
        ]


def format_masked_text(entries: Sequence[MaskedText]) -> list[str]:
    """Return the summary lines for `entries`, or an empty list if nothing was masked."""
    lines = [
        f"  {','.join(map(str, entry.window))} in {entry.frame_count} frames of {entry.source}"
        for entry in entries[:MAX_REPORTED_REGIONS]
    ]
    if len(entries) > len(lines):
        lines.append(f"  and {len(entries) - len(lines)} more regions in the result's masked_text")
    header = "Masked burned-in text (`keep_text=True` keeps it) at X,Y,W,H:"
    return [header, *lines] if lines else []


def load_masked_frames(
    frames: Sequence[Frame],
    size: Size | None,
    log: MaskLog | None = None,
    resize_function: ResizeFunction = resize_and_center_crop,
) -> Iterator[ImageArray]:
    """Load like `load_frames`, but mask text before resizing, and add the regions to `log`."""

    def iter_regions() -> Iterator[tuple[ImageArray, list[Window]]]:
        results = find_text_regions(
            zip(frames, load_frames(frames, None), strict=True),
            lambda item: [item[1]],
            lambda item: _get_source(item[0].path, item[0].time),
        )
        for (frame, image), regions in results:
            if log:
                log.add(frame.path, frame.time, regions)
            yield image, regions

    def mask_and_resize(result: tuple[ImageArray, list[Window]]) -> ImageArray:
        masked = mask_regions(*result)
        return resize_function(masked, size) if size else masked

    return map_with_prefetch(mask_and_resize, iter_regions())


def _get_source(path: Path, time: float | None) -> Path:
    return path.parent if time is None else path


def _scale_window(window: Window, scale: float) -> Window:
    left, top = (math.floor(value * scale) for value in window[:2])
    right = round((window.x + window.width) * scale)
    bottom = round((window.y + window.height) * scale)
    return Window(left, top, right - left, bottom - top)


def _has_overlap(first: Window, second: Window) -> bool:
    union = _compute_union([first, second])
    return union.width < first.width + second.width and union.height < first.height + second.height


def _compute_union(windows: Sequence[Window]) -> Window:
    left = min(window.x for window in windows)
    top = min(window.y for window in windows)
    right = max(window.x + window.width for window in windows)
    bottom = max(window.y + window.height for window in windows)
    return Window(left, top, right - left, bottom - top)


def _merge_windows(windows: Iterable[Window]) -> list[Window]:
    merged: list[Window] = []
    for window in windows:
        while any(_has_overlap(window, other) for other in merged):
            overlapping = [other for other in merged if _has_overlap(window, other)]
            merged = [other for other in merged if other not in overlapping]
            window = _compute_union([window, *overlapping])
        merged.append(window)
    return sorted(merged)
