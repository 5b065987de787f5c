"""From labelled frames to an instrument library: text masking, segmentation and pose rules."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from surgsynth.core.geometry import center_crop_boxes
from surgsynth.core.size import Size
from surgsynth.core.types import Boxes, Frame, ImageArray
from surgsynth.data.burned_in.masking import MaskLog, load_masked_frames
from surgsynth.data.frame_loader import load_frames
from surgsynth.detection.duplicates import Signature, compute_signature
from surgsynth.errors import ParameterError, format_items
from surgsynth.io.images import resize_and_center_crop
from surgsynth.segmentation.copy_paste import create_cutouts
from surgsynth.segmentation.grabcut import segment_with_grabcut
from surgsynth.segmentation.library import InstrumentLibrary, LibraryFrame
from surgsynth.segmentation.masks import SegmentedFrame
from surgsynth.segmentation.poses import PoseRules
from surgsynth.segmentation.segmenter import InstrumentSegmenter
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.progress import track_progress
from surgsynth.utils.sequences import subsample_evenly

MAX_LABELLED_FRAMES = 2000
MAX_SEGMENTED_FRAMES = 300
MAX_EMPTY_FRAMES = 16
"""Frames without instruments, whose pixels fill the holes that erased instruments leave."""
LIBRARY_SIZE = 448
"""The longer side of the stored frames, if the footage has it. `dinov2` trains above 256 px."""

ClassSelection = str | Sequence[str]
"""One of "auto", "all", "none", or class names, as a list or separated by commas."""


class LibraryBuilder:
    """Loads and segments frames, and keeps what the output must record about them.

    Attributes:
        frames: The source of each frame of the library.
        signatures: Those of the pseudo-labelled frames.
    """

    def __init__(self, labelled: Sequence[Frame], output_size: Size, keep_text: bool) -> None:
        self.frames = subsample_evenly(labelled, MAX_LABELLED_FRAMES)
        self.signatures: list[Signature] = []
        self.mask_log = MaskLog()
        self.notes: list[str] = []
        self._keep_text = keep_text
        source_length = statistics.median_low(max(frame.size) for frame in labelled)
        scale = max(1, min(LIBRARY_SIZE, source_length) / max(output_size))
        self._size = Size(*(round(scale * length) for length in output_size))

    def build_library(self, segmenter: InstrumentSegmenter, deadline: float) -> InstrumentLibrary:
        """Segment until `deadline`, or beyond it until each class has had one frame."""
        layouts = [center_crop_boxes(frame, self._size) for frame in self.frames]
        class_names = {box.name for boxes in layouts for box in boxes}
        indices = _order_by_class(layouts)[:MAX_SEGMENTED_FRAMES]
        empty_indices = [index for index, boxes in enumerate(layouts) if not boxes]
        source_indices = {*indices, *subsample_evenly(empty_indices, MAX_EMPTY_FRAMES)}
        frames = []
        images = {}
        for index, image in enumerate(self._load_images(self.frames)):
            image = resize_and_center_crop(image, self._size)
            frames.append(LibraryFrame.encode(image, layouts[index]))
            if index in source_indices:
                images[index] = image

        sources: dict[int, SegmentedFrame] = {}
        pending_names = set(class_names)
        for index in track_progress(indices, "Segmenting"):
            if not pending_names and time.monotonic() > deadline:
                self.notes.append(
                    f"`minutes` allowed segmenting only {len(sources)} of {len(indices)} frames. "
                    "Increase it for more varied instruments."
                )
                break
            results = segmenter.segment_frame(images[index], layouts[index])
            masks = tuple(result.mask if result.is_good else None for result in results)
            sources[index] = SegmentedFrame(images[index], layouts[index], masks)
            pending_names -= {box.name for box in layouts[index]}
        cutouts = create_cutouts(list(sources.values()))
        if not cutouts:
            self.notes.append("SAM 2 found no good mask, so coarser GrabCut masks were used.")
            sources = {
                index: segment_with_grabcut(images[index], layouts[index]) for index in indices
            }
            cutouts = create_cutouts(list(sources.values()))
        if missing_names := class_names - {cutout.class_name for cutout in cutouts}:
            names = format_items(sorted(missing_names))
            self.notes.append(f"These classes have no good mask, and are not pasted: {names}.")

        for index in source_indices.intersection(empty_indices):
            sources[index] = SegmentedFrame(images[index], (), ())
        for index, source in sources.items():
            frames[index] = frames[index].add_masks(source)
        return InstrumentLibrary(self._size, frames, PoseRules.from_data(layouts, cutouts))

    def add_hosts(
        self, library: InstrumentLibrary, pseudo_labelled: Sequence[Frame]
    ) -> InstrumentLibrary:
        """Return `library` with more frames to paste into."""

        def encode_frame(item: tuple[Frame, ImageArray]) -> tuple[LibraryFrame, Signature]:
            frame, image = item
            cropped = resize_and_center_crop(image, self._size)
            # A signature stores a thumbnail with the output, so it is computed after text masking.
            signature = compute_signature(image)
            return LibraryFrame.encode(cropped, center_crop_boxes(frame, self._size)), signature

        items = zip(pseudo_labelled, self._load_images(pseudo_labelled), strict=True)
        hosts, signatures = zip(*map_with_prefetch(encode_frame, items), strict=True)
        self.frames += pseudo_labelled
        self.signatures += signatures
        return replace(library, frames=[*library.frames, *hosts])

    def _load_images(self, frames: Sequence[Frame]) -> Iterator[ImageArray]:
        images = load_frames(frames, None)
        if not self._keep_text:
            images = load_masked_frames(frames, None, self.mask_log)
        return iter(track_progress(images, "Reading", len(frames)))


def parse_class_selection(
    selection: ClassSelection, class_names: Sequence[str], parameter: str
) -> list[str] | None:
    """Return the selected classes, or None for "auto"."""
    if isinstance(selection, str):
        keywords = {"auto": None, "all": list(class_names), "none": []}
        if selection.lower() in keywords:
            return keywords[selection.lower()]
        selection = [selection] if selection in class_names else selection.split(",")
    names = [name.strip() for name in selection]
    if unknown := [name for name in names if name not in class_names]:
        raise ParameterError(
            f"`{parameter}` takes auto, all, none or class names, not {format_items(unknown)}. "
            f"The classes are: {format_items(class_names)}."
        )
    return names


def _order_by_class(layouts: Sequence[Boxes]) -> list[int]:
    """Return the indices of the frames with boxes, shuffled, with the classes taking turns."""
    by_class = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(layouts)).tolist():
        for box in layouts[index]:
            by_class[box.name].append(index)
    indices = chain.from_iterable(zip_longest(*by_class.values()))
    return [index for index in dict.fromkeys(indices) if index is not None]
