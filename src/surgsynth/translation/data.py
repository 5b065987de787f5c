"""The source and target domains that a translator trains on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from surgsynth.core.geometry import Window, get_image_size
from surgsynth.core.size import Size
from surgsynth.core.stereo import MONO, parse_stereo_layout
from surgsynth.core.types import ImageArray
from surgsynth.data.burned_in.masking import MaskLog, find_text_regions, mask_regions
from surgsynth.data.dataset import resolve_path
from surgsynth.data.digests import compute_file_digest
from surgsynth.data.sources import FrameSource, StereoOptions, find_sources
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.data.transforms import images_to_tensor
from surgsynth.errors import DataError, ParameterError, format_items
from surgsynth.io.filenames import make_printable
from surgsynth.io.images import resize_and_center_crop
from surgsynth.models.run_directory import SourceLocation
from surgsynth.segmentation.masks import Trimap
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger
from surgsynth.utils.progress import track_progress

logger = get_logger(__name__)

MIN_FRAMES = 2


@dataclass(frozen=True)
class Domain:
    """The decoded training frames of one domain.

    Attributes:
        images: Every view of every frame, as RGB `uint8` of shape [height, width, 3].
        frames: The indices into `images` of each frame: one, or the left and the right.
        clips: The indices into `images` of each video or directory, for each view.
        trimaps: Some frames with the labels of their instruments, if the method needs them.
    """

    images: TensorCache
    frames: Sequence[tuple[int, ...]]
    clips: Sequence[Sequence[int]] = ()
    trimaps: Sequence[tuple[ImageArray, Trimap]] = ()

    @cached_property
    def stereo_frames(self) -> list[tuple[int, ...]]:
        """The `frames` that have two views."""
        return [indices for indices in self.frames if len(indices) == 2]

    def iter_batches(self, device: torch.device, max_count: int | None = None) -> Iterator[Tensor]:
        """Yield up to `max_count` images, in batches of shape [N, 3, H, W] in [-1, 1]."""
        return (images_to_tensor(batch, device) for batch in self.images.iter_batches(8, max_count))


class DomainPair(NamedTuple):
    """The data of one training stage."""

    source: Domain
    target: Domain


class DomainSource:
    """The training split of a domain's files, found and checked, but not yet decoded."""

    def __init__(self, paths: Sequence[PathLike], stereo: StereoOptions) -> None:
        self._name = format_items(paths)
        self._stereo = stereo
        self._source_set = find_sources(paths, stereo).require_readable()
        all_sources = self._source_set.sources
        self.sources = [source for source in all_sources if source.split in (None, "train")]
        if not self.sources:
            splits = sorted({str(source.split) for source in all_sources})
            raise DataError(f"{self._name} has no train split, only {format_items(splits)}.")
        self.size = get_image_size(next(self.sources[0].iter_frames()).load_images()[0])
        """The size of the first view."""
        self.location = SourceLocation(
            paths=[make_printable(str(resolve_path(path))) for path in paths],
            layout=stereo.layout.name if stereo.layout else None,
        )

    @cached_property
    def file_digests(self) -> list[str]:
        return [compute_file_digest(path) for source in self.sources for path in source.all_paths]

    @property
    def resume_digests(self) -> list[str]:
        """The file digests with the stereo options, since other options yield other frames."""
        options = f"{self.location.layout} {self._stereo.offset:g} {self._stereo.swap}"
        return [f"{digest} {options}" for digest in self.file_digests]

    def count_frames(self) -> int:
        return sum(1 for source in self.sources for _ in source.iter_dataset_frames())

    def load(self, size: Size, spill_directory: Path, mask_log: MaskLog | None) -> Domain:
        """Decode at `size`. With a `mask_log`, mask burned-in text and log its regions."""
        frames: list[tuple[int, ...]] = []
        clips = defaultdict(list)

        def mask_and_resize(item: tuple[list[ImageArray], list[Window]]) -> list[ImageArray]:
            views, regions = item
            return [resize_and_center_crop(mask_regions(view, regions), size) for view in views]

        def iter_frames() -> Iterator[tuple[Path, list[ImageArray]]]:
            for source in self.sources:
                resized = map_with_prefetch(mask_and_resize, _read_views(source, mask_log))
                yield from ((source.path, views) for views in resized)

        def iter_images() -> Iterator[Tensor]:
            for path, views in track_progress(iter_frames(), "Reading"):
                start = frames[-1][-1] + 1 if frames else 0
                frames.append(tuple(range(start, start + len(views))))
                for view_index, view in enumerate(views):
                    clips[path, view_index].append(start + view_index)
                    yield torch.from_numpy(view)

        images = TensorCache(iter_images(), spill_directory)
        domain = Domain(images, frames, list(clips.values()))
        pair_count = len(domain.stereo_frames)
        counts = {"stereo pairs": pair_count, "mono frames": len(frames) - pair_count}
        contents = " and ".join(f"{count} {name}" for name, count in counts.items() if count)
        logger.info(f"{self._name}: {contents}.")
        for warning in self._source_set.collect_warnings():
            logger.warning(warning)
        if len(frames) < MIN_FRAMES:
            raise DataError(
                f"{self._name} has one frame. Training requires at least {MIN_FRAMES}, and a "
                "useful model requires a few hundred."
            )
        return domain


def _read_views(
    source: FrameSource, mask_log: MaskLog | None
) -> Iterator[tuple[list[ImageArray], list[Window]]]:
    """Yield the views of each frame, with the regions to mask."""
    items = map_with_prefetch(
        lambda frame: (frame, frame.load_images()), source.iter_dataset_frames()
    )
    if not mask_log:
        yield from ((views, []) for _, views in items)
        return
    for (frame, views), regions in find_text_regions(items, lambda item: item[1]):
        mask_log.add(frame.source, frame.time, regions)
        yield views, regions


def resolve_target_stereo(
    target_stereo: str | None,
    source: PathLike,
    targets: Sequence[PathLike],
    source_stereo: StereoOptions,
) -> StereoOptions:
    """Default to the source's layout if the packed frame sizes are equal, or else to the tags."""
    if target_stereo:
        return StereoOptions(parse_stereo_layout(target_stereo, "target_stereo"))
    layout = source_stereo.layout
    if layout is None or layout == MONO:
        return StereoOptions()
    unsplit = StereoOptions(MONO)
    if DomainSource([source], unsplit).size != DomainSource(targets, unsplit).size:
        return StereoOptions()
    if layout.is_half:
        raise ParameterError(
            f"The frames of {format_items(targets)} have the same size as those of {source}, so "
            "they may be mono or stereo. Give `target_stereo='mono'` or "
            f"`target_stereo={layout.name!r}`."
        )
    return source_stereo
