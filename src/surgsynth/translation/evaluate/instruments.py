"""The change of color on instruments, whose masks never come from the model under evaluation."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch

from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray
from surgsynth.data.sources import FrameSource
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.io.images import resize_and_center_crop
from surgsynth.metrics.preservation import compute_color_change
from surgsynth.runtime.device import Runtime
from surgsynth.segmentation.masks import Mask, limit_size
from surgsynth.translation.data import Domain
from surgsynth.translation.evaluate.sampling import sample_frames
from surgsynth.translation.instruments import BACKGROUND_FRAME_COUNT, label_instruments
from surgsynth.translation.model import TranslateFunction

MAX_DISCOVERED_FRAMES = 8
FRAMES_PER_DISCOVERED_FRAME = 10
MAX_COMPARISON_SIZE = 1024
"""The longer side at which edges and instruments are compared, unless the frames are smaller."""


def discover_masked_frames(
    sources: Sequence[FrameSource], image_size: Size, frame_count: int, runtime: Runtime
) -> Iterator[tuple[ImageArray, Mask]]:
    """Segment the instruments in a small sample of `frame_count` frames, with SAM 2."""
    size = limit_size(image_size, MAX_COMPARISON_SIZE)
    clips = defaultdict(list)
    images = []
    for index, (frame, _) in enumerate(sample_frames(sources, 2 * BACKGROUND_FRAME_COUNT)):
        clips[frame.source.parent if frame.time is None else frame.source].append(index)
        images.append(torch.from_numpy(resize_and_center_crop(frame.load_images()[0], size)))
    domain = Domain(TensorCache(images), [], list(clips.values()))
    count = min(MAX_DISCOVERED_FRAMES, 1 + frame_count // FRAMES_PER_DISCOVERED_FRAME)
    for image, trimap in label_instruments(domain, count, [], runtime):
        yield image, trimap.instrument


def measure_instrument_change(
    masked_frames: Iterator[tuple[ImageArray, Mask]], transforms: Mapping[str, TranslateFunction]
) -> dict[str, float]:
    """Return the mean change by each transform. It is empty if no mask holds an instrument."""
    changes = defaultdict(list)
    for image, mask in masked_frames:
        for name, transform in transforms.items():
            if (change := compute_color_change(transform([image])[0], image, mask)) is not None:
                changes[name].append(change)
    return {name: statistics.fmean(values) for name, values in changes.items()}
