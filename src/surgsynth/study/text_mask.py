"""One mask over the burned-in text of all items: a mask on real items alone would unblind them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from surgsynth.core.geometry import get_image_size
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.data.burned_in.masking import MaskLog, find_text_regions, mask_regions
from surgsynth.io.images import resize_and_center_crop
from surgsynth.study.stimuli import Scene, StimulusFormat
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.progress import track_progress

CLIP_SAMPLE_SECONDS = 0.25


def compute_text_mask(
    scenes: Sequence[Scene], stimulus_format: StimulusFormat, log: MaskLog
) -> np.ndarray:
    """Return a boolean [height, width] mask at the stimulus size, and add its regions to `log`."""
    frames = _sample_frames(scenes, stimulus_format.clip_seconds or 0)
    results = find_text_regions(
        map_with_prefetch(lambda frame: (frame, frame.load_images()), frames),
        lambda loaded: loaded[1],
        lambda loaded: loaded[0].source.parent if loaded[0].image_frame else loaded[0].source,
    )
    regions_by_size = defaultdict(set)
    for (frame, views), regions in track_progress(results, "Finding text"):
        log.add(frame.source, frame.time, regions)
        for region in regions:
            regions_by_size[get_image_size(views[0])].add(region)
    text_mask = np.zeros(stimulus_format.size[::-1], bool)
    for (width, height), unique_regions in regions_by_size.items():
        masked = mask_regions(np.full((height, width, 3), 255, np.uint8), list(unique_regions))
        text_mask |= resize_and_center_crop(masked, stimulus_format.size)[..., 0] < 250
    return text_mask


def _sample_frames(scenes: Sequence[Scene], clip_seconds: float) -> Iterator[LazyFrame]:
    for scene in scenes:
        if scene.frame:
            yield scene.frame
            continue
        end_time = (scene.get_first_frame().time or 0) + clip_seconds
        for frame in scene.source.iter_frames(CLIP_SAMPLE_SECONDS):
            if (frame.time or 0) > end_time:
                break
            yield frame
