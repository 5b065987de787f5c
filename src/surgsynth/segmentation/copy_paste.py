"""Copy-paste augmentation: segmented instruments are pasted into other frames in random poses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from surgsynth.core.geometry import get_image_size
from surgsynth.core.types import Boxes, ImageArray
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.segmentation.blending import Canvas
from surgsynth.segmentation.cutouts import Cutout
from surgsynth.segmentation.erasing import InstrumentEraser
from surgsynth.segmentation.grabcut import segment_with_grabcut
from surgsynth.segmentation.masks import SegmentedFrame
from surgsynth.segmentation.poses import PoseDistribution, PoseRules
from surgsynth.utils.progress import track_progress
from surgsynth.utils.sequences import subsample_evenly

MAX_PASTE_COUNT = 2
MAX_POSE_ATTEMPTS = 6
MAX_CUTOUT_ATTEMPTS = 3
MAX_ERASED_HOSTS = 64
MAX_GRABCUT_FRAMES = 300
BRIGHTNESS_JITTER = 0.25
COLOR_JITTER = 0.04
"""The maximum logarithms of the gains of a pasted instrument: for all channels, and for each."""


class Composite(NamedTuple):
    image: ImageArray
    boxes: Boxes
    """The host's own boxes, followed by the pasted ones."""
    host_index: int | None
    """None if the host is a segmented frame whose instruments were erased."""
    source_indices: list[int]
    """The segmented frames that it may have pixels of."""


class CopyPasteAugmenter:
    """Maps a seed to a composite. `hosts` are uint8 [height, width, 3], the size of `sources`."""

    def __init__(
        self,
        sources: Sequence[SegmentedFrame],
        rules: PoseRules,
        hosts: TensorCache,
        host_layouts: Sequence[Boxes],
    ) -> None:
        self._rules = rules
        self._hosts = hosts
        self._host_layouts = host_layouts
        self._cutouts = defaultdict(list)
        for cutout in create_cutouts(sources):
            self._cutouts[cutout.class_name].append(cutout)
        size = get_image_size(sources[0].image)
        self._poses = {
            name: PoseDistribution(cutouts, rules, size) for name, cutouts in self._cutouts.items()
        }
        self._host_indices = [
            index for index, boxes in enumerate(host_layouts) if self._list_allowed_classes(boxes)
        ]
        # A frame that already shows every class can be a host only without its instruments.
        self._erased_indices: list[int] = []
        self._erased_hosts: list[ImageArray] = []
        if any(not self._list_allowed_classes(source.boxes) for source in sources):
            self._erase_hosts(sources)
        self._host_indices = self._host_indices or (
            [] if self._erased_hosts else [*range(len(hosts))]
        )

    def __call__(self, seed: int) -> Composite:
        rng = np.random.default_rng(seed)
        index = rng.integers(len(self._host_indices) + len(self._erased_hosts))
        if index < len(self._host_indices):
            host_index = self._host_indices[index]
            image = self._hosts.get_batch([host_index])[0].numpy()
            canvas = Canvas(image, self._host_layouts[host_index], self._rules.orders)
            source_indices = []
        else:
            host_index = None
            image = self._erased_hosts[index - len(self._host_indices)]
            canvas = Canvas(image, (), self._rules.orders)
            source_indices = list(self._erased_indices)
        paste_count = rng.integers(MAX_PASTE_COUNT) + 1 if canvas.boxes else MAX_PASTE_COUNT
        for _ in range(paste_count):
            if cutout := self._paste_instrument(canvas, rng):
                source_indices.append(cutout.frame_index)
        return Composite(canvas.image, tuple(canvas.boxes), host_index, source_indices)

    def _paste_instrument(self, canvas: Canvas, rng: np.random.Generator) -> Cutout | None:
        names = self._list_allowed_classes(tuple(canvas.boxes))
        if not names:
            return None
        # Classes are sampled uniformly, because rare classes benefit most from augmentation.
        name = names[rng.integers(len(names))]
        gains = np.exp(
            BRIGHTNESS_JITTER * rng.uniform(-1, 1) + COLOR_JITTER * rng.uniform(-1, 1, 3)
        )
        for _ in range(MAX_CUTOUT_ATTEMPTS):
            cutout: Cutout = self._cutouts[name][rng.integers(len(self._cutouts[name]))]
            for _ in range(MAX_POSE_ATTEMPTS):
                transform = self._poses[name].sample_transform(cutout, canvas.fov_center, rng)
                if canvas.paste_cutout(cutout, transform, gains):
                    return cutout
        return None

    def _list_allowed_classes(self, boxes: Boxes) -> list[str]:
        excluded = {box.name for box in boxes}.intersection(self._rules.single_instance)
        return [name for name in self._cutouts if name not in excluded]

    def _erase_hosts(self, sources: Sequence[SegmentedFrame]) -> None:
        indices = [
            index
            for index, source in enumerate(sources)
            if all(mask is not None for mask in source.masks)
        ]
        self._erased_indices = subsample_evenly(indices, MAX_ERASED_HOSTS)
        if frames := [sources[index] for index in self._erased_indices]:
            eraser = InstrumentEraser(frames)
            self._erased_hosts = list(map(eraser.erase_instruments, range(len(frames))))


def create_cutouts(sources: Sequence[SegmentedFrame]) -> list[Cutout]:
    return [
        cutout
        for index, (image, boxes, masks) in enumerate(sources)
        for box, mask in zip(boxes, masks, strict=True)
        if mask is not None and (cutout := Cutout.from_mask(image, box, mask, index))
    ]


def append_composites(
    frames: TensorCache, box_layouts: Sequence[Boxes], count: int, seed: int
) -> tuple[TensorCache, list[Boxes]]:
    """Return copies of `frames` and `box_layouts`, extended by `count` GrabCut composites."""
    indices = [index for index, boxes in enumerate(box_layouts) if boxes]
    sources = [
        segment_with_grabcut(frames.get_batch([index])[0].numpy(), box_layouts[index])
        for index in track_progress(subsample_evenly(indices, MAX_GRABCUT_FRAMES), "Segmenting")
    ]
    # A generator reproduces its training poses, so these stay near the real ones.
    rules = PoseRules.from_data(box_layouts, []).model_copy(update={"rotated": []})
    augmenter = CopyPasteAugmenter(sources, rules, frames, box_layouts)
    all_layouts = list(box_layouts)

    def iter_images() -> Iterator[torch.Tensor]:
        yield from (batch[0] for batch in frames.iter_batches(1))
        for index in track_progress(range(count), "Copy-paste augmentation"):
            composite = augmenter(seed * count + index)
            all_layouts.append(composite.boxes)
            yield torch.from_numpy(composite.image)

    return TensorCache(iter_images(), frames.spill_directory), all_layouts
