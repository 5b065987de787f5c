"""The user's own labels of the instruments in a phantom's frames: PNG masks, or boxes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from surgsynth.core.geometry import Window, get_image_size
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray
from surgsynth.data.sources import MAX_ASPECT_MISMATCH, FrameSource
from surgsynth.errors import DataError, format_items
from surgsynth.io.file_index import FileIndex, normalize_name
from surgsynth.io.images import read_mask, resize_and_center_crop
from surgsynth.runtime.device import Runtime
from surgsynth.segmentation.discovery import find_thin_structures
from surgsynth.segmentation.masks import Mask, Trimap, dilate_mask, resize_mask
from surgsynth.segmentation.segmenter import InstrumentSegmenter
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.progress import track_progress
from surgsynth.utils.sequences import subsample_evenly

MIN_MASK_QUALITY = 0.55
"""Lower than copy-paste needs, since a mask that misses part of its instrument still helps."""

MaskFiles = Mapping[tuple[Path, int | None], Path]
"""The mask of each image, with an index of None, and of each video and frame index."""


def find_mask_files(directory: PathLike, sources: Sequence[FrameSource]) -> MaskFiles:
    """Match `IMAGE.png` to an image by its stem, and `VIDEO_N.png` to frame N of a video."""
    root = Path(directory)
    mask_paths = FileIndex(root).list_files(root, ".png") if root.is_dir() else []
    if not mask_paths:
        raise DataError(f"`masks` must be a directory of PNG files, but {root} has none.")
    inputs: dict[tuple[str, bool], list[Path]] = {}
    for source in sources:
        for path in source.frame_paths:
            inputs.setdefault((normalize_name(path.stem), bool(source.video)), []).append(path)
    files: dict[tuple[Path, int | None], Path] = {}
    for mask_path in mask_paths:
        stem = normalize_name(mask_path.stem)
        video_stem, _, digits = stem.rpartition("_")
        keys: list[tuple[Path, int | None]] = [
            (path, None) for path in inputs.get((stem, False), [])
        ]
        if digits.isdecimal():
            keys += [(path, int(digits)) for path in inputs.get((video_stem, True), [])]
        if len(keys) > 1:
            keys = [key for key in keys if key[0].parent.name == mask_path.parent.name] or keys
        if len(keys) > 1:
            raise DataError(
                f"{mask_path} matches several inputs: {format_items(path for path, _ in keys)}. "
                "Put it in a subdirectory with the name of its input's directory."
            )
        files |= dict.fromkeys(keys, mask_path)
    if not files:
        raise DataError(
            f"No mask in {root} matches an input. Name each after its image, or VIDEO_N.png for "
            "frame N of a video, counted from 0."
        )
    return files


def iter_masked_frames(
    sources: Sequence[FrameSource], files: MaskFiles, max_count: int
) -> Iterator[tuple[ImageArray, Mask]]:
    """Yield up to `max_count` left views at their own size, each with its mask."""
    pending = dict(subsample_evenly(list(files.items()), max_count))
    for source in sources:
        paths = set(source.frame_paths)
        remaining_count = sum(path in paths for path, _ in pending)
        frames = enumerate(source.iter_frames())
        while remaining_count and (item := next(frames, None)):
            index, frame = item
            if mask_path := pending.pop((frame.source, index if source.video else None), None):
                remaining_count -= 1
                yield _load_masked_frame(frame, mask_path)
        if remaining_count:
            missing = (mask_path for (path, _), mask_path in pending.items() if path in paths)
            raise DataError(f"{source.path} has too few frames for {format_items(missing)}.")


def load_masked_images(
    sources: Sequence[FrameSource], files: MaskFiles, size: Size, max_count: int
) -> list[tuple[ImageArray, Trimap]]:
    """Everything outside a mask is surface, except thin structures, which masks often omit."""
    results = []
    for full_image, full_mask in iter_masked_frames(sources, files, max_count):
        image = resize_and_center_crop(full_image, size)
        window = Window(0, 0, *get_image_size(full_mask)).fit_window(size)
        mask = resize_mask(window.crop_image(full_mask), size)
        surface = 1 - (mask | dilate_mask(find_thin_structures(image), 1))
        results.append((image, Trimap(mask, surface)))
    return results


def segment_boxed_images(
    sources: Sequence[FrameSource], size: Size, max_count: int, runtime: Runtime
) -> list[tuple[ImageArray, Trimap]]:
    """Segment the instrument of each box. The rest of its frame is unknown."""
    frames = [
        frame
        for source in sources
        if not source.video
        for frame in source.iter_frames()
        if frame.image_frame and frame.image_frame.boxes
    ]
    segmenter = InstrumentSegmenter(runtime)
    results = []
    for frame in track_progress(subsample_evenly(frames, max_count), "Segmenting"):
        view = frame.load_views()[0]
        view_size = get_image_size(view.image)
        boxes = Window(0, 0, *view_size).fit_window(size).crop_boxes(view.boxes or (), view_size)
        image = resize_and_center_crop(view.image, size)
        candidates = segmenter.segment_frame(image, boxes)
        if masks := [mask for mask, quality in candidates if quality >= MIN_MASK_QUALITY]:
            results.append((image, Trimap(np.max(masks, 0), np.zeros_like(masks[0]))))
    return results


def _load_masked_frame(frame: LazyFrame, mask_path: Path) -> tuple[ImageArray, Mask]:
    image = frame.load_images()[0]
    mask = read_mask(mask_path)
    size, mask_size = map(get_image_size, (image, mask))
    if (
        abs(size.width * mask_size.height / (size.height * mask_size.width) - 1)
        > MAX_ASPECT_MISMATCH
    ):
        raise DataError(f"{mask_path} is {mask_size}, but the left view of its frame is {size}.")
    return image, resize_mask(mask, size)
