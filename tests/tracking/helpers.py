import numpy as np

from surgsynth.core.size import Size
from surgsynth.tracking.observations import OBSERVATION, Timeline
from surgsynth.tracking.tracks import Tracker

TIMES = np.arange(120) / 30


def make_boxes(x, y, times=TIMES, class_id=0, score=0.8, size=40):
    boxes = np.empty(len(times), OBSERVATION)
    boxes["time"] = times
    boxes["class_id"] = class_id
    boxes["center"][:, 0] = x
    boxes["center"][:, 1] = y
    boxes["size"] = size
    boxes["score"] = score
    return boxes


def build_tracks(*box_arrays, is_single=True, times=TIMES, max_gap=0.5):
    boxes = np.concatenate(box_arrays)
    names = ["a", "b"]
    timeline = Timeline(times, Size(640, 480))
    tracker = Tracker(timeline, names, names if is_single else [], 0.25, max_gap, 6)
    return tracker.build_tracks(boxes[np.lexsort([-boxes["score"], boxes["time"]])])


def compute_minimum_jerk(times, start, duration):
    """Return the progress, from 0 to 1, of the standard model of a reaching movement."""
    phase = np.clip((times - start) / duration, 0, 1)
    return 10 * phase**3 - 15 * phase**4 + 6 * phase**5
