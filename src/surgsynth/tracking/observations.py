"""The first pass over a video, which keeps its timestamps and boxes, and none of its frames."""

from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from surgsynth.core.geometry import get_image_size
from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray
from surgsynth.data.sources import FrameSource
from surgsynth.detection.detections import Detections
from surgsynth.tracking.camera import CameraMotionDetector
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.progress import track_progress

FloatArray = NDArray[np.float64]

OBSERVATION = np.dtype(
    [("time", "f8"), ("class_id", "i4"), ("center", "f4", 2), ("size", "f4", 2), ("score", "f4")]
)
"""One detected box, in seconds and pixels."""
Observations = NDArray[np.void]
"""An array of `OBSERVATION`, in order of time, and then of decreasing score."""


@dataclass(frozen=True)
class Timeline:
    """The timestamps of a video's frames, and the size of the first."""

    times: FloatArray
    size: Size

    @cached_property
    def period(self) -> float:
        """The median seconds between frames, or 0 for a single frame."""
        return float(np.median(np.diff(self.times))) if len(self.times) > 1 else 0

    @property
    def duration(self) -> float:
        return float(self.times[-1] - self.times[0]) + self.period

    @cached_property
    def diagonal(self) -> float:
        return float(np.hypot(*self.size))


@dataclass(frozen=True)
class VideoScan:
    timeline: Timeline
    views: list[Observations]
    """The boxes of the left view and, in stereo, of the right view."""
    camera_motion: list[tuple[float, float]]
    """The start and end of each interval in which the background moves."""


def scan_video(
    source: FrameSource, predict: Callable[[Iterator[ImageArray]], Iterator[Detections]]
) -> VideoScan:
    pending: deque[tuple[float, int]] = deque()

    def iter_images() -> Iterator[ImageArray]:
        frames = track_progress(source.iter_frames(), "Detecting", source.estimate_frame_count(0))
        loaded = map_with_prefetch(lambda frame: (frame.time or 0, frame.load_images()), frames)
        for time, images in loaded:
            for view_index, image in enumerate(images):
                pending.append((time, view_index))
                yield image

    times = array("d")
    buffers: dict[int, bytearray] = defaultdict(bytearray)
    camera = CameraMotionDetector()
    for detections in predict(iter_images()):
        time, view_index = pending.popleft()
        if not times:
            size = get_image_size(detections.image)
        if view_index == 0:
            times.append(time)
            camera.update(time, detections.image)
        buffers[view_index] += _convert_detections(detections, time, size).tobytes()
    views = [np.frombuffer(buffer, OBSERVATION) for buffer in buffers.values()]
    return VideoScan(Timeline(np.asarray(times), size), views, camera.get_intervals())


def iter_frame_slices(times: FloatArray) -> Iterator[slice]:
    """Yield the slice of each run of equal `times`."""
    boundaries = np.flatnonzero(np.diff(times, prepend=-np.inf, append=np.inf))
    return map(slice, boundaries[:-1], boundaries[1:])


def _convert_detections(detections: Detections, time: float, size: Size) -> Observations:
    """Convert to pixels of a frame of `size`, since a stream's resolution can change."""
    corners = detections.boxes_xyxy.reshape(-1, 2, 2) * size / get_image_size(detections.image)
    observations = np.empty(len(detections), OBSERVATION)
    observations["time"] = time
    observations["class_id"] = detections.class_ids
    observations["center"] = corners.mean(1)
    observations["size"] = corners[:, 1] - corners[:, 0]
    observations["score"] = detections.scores
    return observations
