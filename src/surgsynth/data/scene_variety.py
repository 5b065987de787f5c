"""Whether a set of frames shows one fixed scene, as a dry-lab rig does."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from surgsynth.core.color import FOV_THRESHOLD
from surgsynth.core.size import Size
from surgsynth.core.types import Frame
from surgsynth.data.frame_loader import load_frames
from surgsynth.utils.sequences import subsample_evenly

SAMPLE_COUNT = 16
THUMBNAIL_SIZE = Size(32, 32)
MIN_FIXED_CORRELATION = 0.55
"""Two dry-lab sets score 0.65 to 0.9, a suturing pad 0.3 to 0.4, and laparoscopy up to 0.2."""


def is_fixed_scene(frames: Sequence[Frame]) -> bool:
    return compute_scene_correlation(frames) >= MIN_FIXED_CORRELATION


def compute_scene_correlation(frames: Sequence[Frame]) -> float:
    """Return the median correlation of intensity between two frames, without their borders."""
    images = load_frames(subsample_evenly(frames, SAMPLE_COUNT), THUMBNAIL_SIZE)
    correlations = []
    for first, second in combinations([image.mean(2) for image in images], 2):
        in_view = (first > FOV_THRESHOLD) & (second > FOV_THRESHOLD)
        if in_view.any() and first[in_view].std() * second[in_view].std() > 0:
            correlations.append(np.corrcoef(first[in_view], second[in_view])[0, 1])
    return float(np.median(correlations or [1]))
