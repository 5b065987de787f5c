"""Labels of the instruments in a sample of a phantom's frames, cached on disk."""

from collections.abc import Sequence
from itertools import chain

from pydantic import TypeAdapter

from surgsynth.core.geometry import get_image_size
from surgsynth.core.types import ImageArray
from surgsynth.runtime.device import Runtime
from surgsynth.segmentation.cache import read_or_compute
from surgsynth.segmentation.discovery import discover_instruments
from surgsynth.segmentation.masks import Trimap, decode_mask, encode_mask
from surgsynth.segmentation.sam import SAM2_WEIGHTS
from surgsynth.segmentation.seeds import BackgroundModel
from surgsynth.translation.data import Domain
from surgsynth.utils.sequences import subsample_evenly

ALGORITHM_VERSION = 1
"""Part of the cache key. Increase it when the labels change."""
BACKGROUND_FRAME_COUNT = 20

LabelledImage = tuple[ImageArray, Trimap]

_CACHE_ENTRY = TypeAdapter(list[tuple[str, str]])


def label_instruments(
    domain: Domain, frame_count: int, known: Sequence[LabelledImage], runtime: Runtime
) -> list[LabelledImage]:
    """Label `frame_count` frames of `domain`, and complete the labels of the `known` frames."""
    images = [image for image, _ in known]
    seeds = [trimap for _, trimap in known]
    selected = set(
        subsample_evenly([index for clip in domain.clips for index in clip], frame_count)
    )
    for clip in domain.clips:
        if indices := sorted(selected.intersection(clip)):
            samples = domain.images.get_batch(subsample_evenly(clip, BACKGROUND_FRAME_COUNT))
            background = BackgroundModel(list(samples.numpy()))
            images += list(domain.images.get_batch(indices).numpy())
            seeds += map(background.find_seeds, images[len(seeds) :])
    trimaps = _discover_with_cache(images, seeds, runtime)
    for index, (_, trimap) in enumerate(known):
        trimaps[index] = trimaps[index].override(trimap)
    return list(zip(images, trimaps, strict=True))


def _discover_with_cache(
    images: Sequence[ImageArray], seeds: Sequence[Trimap], runtime: Runtime
) -> list[Trimap]:
    def compute_entries() -> list[tuple[str, str]]:
        trimaps = discover_instruments(images, seeds, runtime)
        return [(encode_mask(instrument), encode_mask(surface)) for instrument, surface in trimaps]

    size = get_image_size(images[0])
    key_parts = [repr((ALGORITHM_VERSION, SAM2_WEIGHTS.sha256, size)).encode()]
    key_parts += [array.tobytes() for array in chain(images, *seeds)]
    entries = read_or_compute(key_parts, _CACHE_ENTRY, compute_entries)
    return [Trimap(*(decode_mask(counts, size) for counts in entry)) for entry in entries]
