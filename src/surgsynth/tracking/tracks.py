"""From the boxes of one view to smoothed tracks."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline

from surgsynth.core.size import Size
from surgsynth.tracking.association import Gate, merge_duplicates, select_path
from surgsynth.tracking.instances import link_instances
from surgsynth.tracking.observations import Observations, Timeline
from surgsynth.tracking.smoothing import MIN_SAMPLE_COUNT, estimate_jitter, fit_trajectory

MIN_SEGMENT_SECONDS = 0.1
JITTER_RANGE = (0.02, 0.1)
"""In box sizes. The estimate misses errors that persist over several frames, and at a low frame
rate it includes motion."""
BORDER_MARGIN = 0.05
"""In box sizes. A box this near to the frame's border is treated as clipped by it."""

POINT = np.dtype(
    [
        ("frame", "i4"),
        ("time", "f8"),
        ("segment", "i4"),
        ("position", "f4", 2),
        ("speed", "f4"),
        ("detected_position", "f4", 2),
        ("score", "f4"),
        ("disparity", "f4"),
    ]
)
"""A tool in one frame, in seconds and pixels. In a filled gap, `score` is NaN."""
Points = NDArray[np.void]


class Segment(NamedTuple):
    """An interval in which a tool is in view, and its position as a function of time."""

    start: float
    end: float
    trajectory: BSpline


@dataclass(frozen=True, eq=False)
class Track:
    name: str
    class_name: str
    segments: list[Segment]
    points: Points
    """One `POINT` for each frame of each segment."""
    jitter: float
    """The noise that the smoother assumed, in pixels."""

    def find_shared_points(self, other: "Track") -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the indices into `points` and `other.points` of the frames that show both."""
        frames = self.points["frame"], other.points["frame"]
        if frames[0][0] > frames[1][-1] or frames[1][0] > frames[0][-1]:  # most pairs, and fast
            return np.empty(0, np.intp), np.empty(0, np.intp)
        return np.intersect1d(*frames, assume_unique=True, return_indices=True)[1:]


@dataclass(frozen=True)
class Tracker:
    """The fields after `single_instance_classes` are the arguments of `track`."""

    timeline: Timeline
    class_names: Sequence[str]
    single_instance_classes: Collection[str]
    confidence: float
    max_gap: float
    cutoff: float

    def build_tracks(self, observations: Observations) -> list[Track]:
        """Return the tracks in order of class, and then of first appearance."""
        tracks = []
        for class_id, class_name in enumerate(self.class_names):
            is_single = class_name in self.single_instance_classes
            numbered_names = (f"{class_name} #{number}" for number in count(1))
            boxes = observations[observations["class_id"] == class_id]
            for paths in self._iter_tool_paths(boxes, is_single):
                name = class_name if is_single else next(numbered_names)
                tracks.append(self._build_track(name, class_name, paths))
        return tracks

    def _iter_tool_paths(
        self, boxes: Observations, is_single: bool
    ) -> Iterator[list[Observations]]:
        """For each tool among the `boxes` of one class, yield the boxes of each of its segments."""
        if not len(boxes):
            return
        gate = Gate.create(boxes, self.timeline, self.max_gap)
        if is_single:
            groups = [merge_duplicates(boxes, self.confidence)]
        else:
            groups = link_instances(boxes, gate)
        for group in groups:
            paths = [
                path
                for path in gate.split_path(select_path(group, gate))
                if len(path) >= MIN_SAMPLE_COUNT and np.ptp(path["time"]) >= MIN_SEGMENT_SECONDS
            ]
            if paths:
                yield paths

    def _build_track(self, name: str, class_name: str, paths: list[Observations]) -> Track:
        boxes = np.concatenate(paths)
        box_size = np.median(boxes["size"], 0)
        jitter_range = np.multiply(JITTER_RANGE, box_size.mean())
        jitter = float(np.clip(estimate_jitter(boxes["time"], boxes["center"]), *jitter_range))
        centers = _restore_clipped_centers(boxes, box_size, self.timeline.size)
        path_centers = np.split(centers, np.cumsum([len(path) for path in paths[:-1]], dtype=int))
        segments = []
        points = []
        for index, (path, positions) in enumerate(zip(paths, path_centers, strict=True)):
            trajectory = fit_trajectory(path["time"], positions, jitter, self.cutoff)
            segments.append(Segment(float(path["time"][0]), float(path["time"][-1]), trajectory))
            points.append(self._sample_points(path, trajectory, index))
        return Track(name, class_name, segments, np.concatenate(points), jitter)

    def _sample_points(self, path: Observations, trajectory: BSpline, segment_index: int) -> Points:
        frames = np.searchsorted(self.timeline.times, path["time"])
        points = np.empty(frames[-1] - frames[0] + 1, POINT)
        points["frame"] = np.arange(frames[0], frames[-1] + 1)
        points["time"] = self.timeline.times[points["frame"]]
        points["segment"] = segment_index
        points["position"] = trajectory(points["time"])
        points["speed"] = np.linalg.norm(trajectory(points["time"], 1), axis=1)
        points[["detected_position", "score", "disparity"]] = np.nan
        points["detected_position"][frames - frames[0]] = path["center"]
        points["score"][frames - frames[0]] = path["score"]
        return points


def merge_points(tracks: Sequence[Track]) -> tuple[Points, NDArray[np.intp]]:
    """Return the points of all `tracks` in order of time, and the index of each one's track."""
    points = np.concatenate([np.empty(0, POINT), *(track.points for track in tracks)])
    track_indices = np.repeat(np.arange(len(tracks)), [len(track.points) for track in tracks])
    order = np.argsort(points["frame"], kind="stable")
    return points[order], track_indices[order]


def _restore_clipped_centers(boxes: Observations, box_size: np.ndarray, size: Size) -> np.ndarray:
    """Return the centers, as if boxes that the border clips had the usual `box_size`.

    A clipped box's center moves at half the speed of the tool. A box that is usually clipped, as
    around a whole instrument, has no known size, and is left as it is.
    """
    centers = boxes["center"]
    margins = boxes["size"] / 2 + BORDER_MARGIN * box_size
    directions = (centers + margins > size).astype(int) - (centers < margins)
    directions *= np.abs(directions).mean(0) < 0.5
    return centers + directions * np.maximum(box_size - boxes["size"], 0) / 2
