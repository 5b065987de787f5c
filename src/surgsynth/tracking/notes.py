"""Warnings about what can make the metrics of a video misleading."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from surgsynth.errors import format_items
from surgsynth.tracking.observations import VideoScan
from surgsynth.tracking.results import ToolMotion
from surgsynth.tracking.tracks import Track

MIN_FRAME_RATE = 10
MAX_FILLED_FRACTION = 0.2


def iter_notes(
    scan: VideoScan, class_names: Sequence[str], tracks: Sequence[Track], tools: list[ToolMotion]
) -> Iterator[str]:
    if not tracks:
        if box_count := len(scan.views[0]):
            yield f"The detector reported {box_count} boxes, but none persisted as a track."
        yield "Lower `confidence`, or train the detector on frames like these."
        return
    if scan.camera_motion:
        seconds = sum(end - start for start, end in scan.camera_motion)
        intervals = (f"{start:.1f}-{end:.1f} s" for start, end in scan.camera_motion)
        yield (
            f"The camera, or the whole scene, moves for {seconds:.1f} s of "
            f"{scan.timeline.duration:.1f} s ({format_items(intervals, 4)}). "
            "The metrics include that motion."
        )
    if (frame_rate := 1 / scan.timeline.period) < MIN_FRAME_RATE - 0.1:
        yield f"At {frame_rate:.3g} frames/s, fast movements are missed, and paths are too short."
    found = {track.class_name for track in tracks}
    if missing := [name for name in class_names if name not in found]:
        yield f"Not found: {format_items(missing)}."
    if sparse := [tool.track for tool in tools if tool.filled_fraction > MAX_FILLED_FRACTION]:
        yield (
            f"Over {MAX_FILLED_FRACTION:.0%} of the positions of {format_items(sparse)} are "
            "interpolated. Train the detector on more frames like these."
        )
    if sequential := _find_sequential_classes(tracks):
        yield (
            f"The tracks of {format_items(sequential)} are never in view together. If each class "
            "is one tool, `max_per_class=1` joins them."
        )
    if len(scan.views) > 1 and all(tool.median_disparity is None for tool in tools):
        yield "No tool was tracked in both views, so there is no disparity."


def _find_sequential_classes(tracks: Sequence[Track]) -> list[str]:
    """Return the classes with several tracks, none of which overlap in time."""
    spans = defaultdict(list)
    for track in tracks:
        spans[track.class_name].append((track.segments[0].start, track.segments[-1].end))
    return [
        name
        for name, class_spans in spans.items()
        if len(class_spans) > 1
        and all(end < start for (_, end), (start, _) in pairwise(sorted(class_spans)))
    ]
