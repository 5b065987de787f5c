"""Parallel decoding, masking, measurement, cropping and writing of one source's frames."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from surgsynth.core.geometry import Window, get_image_size, resize_image
from surgsynth.core.lazy_frame import LazyFrame
from surgsynth.core.size import Size, resolve_input_size
from surgsynth.core.stereo import View
from surgsynth.core.types import Boxes, Frame, ImageArray
from surgsynth.curation.options import MAX_OUTPUT_SIZE, PrepareOptions
from surgsynth.curation.quality_metrics import compute_quality_metrics, downsample_image
from surgsynth.curation.samples import EXCLUDED, ExtractedImage, Sample, ViewName
from surgsynth.data.borders import ContentProfile, compute_content_profile, find_content_window
from surgsynth.data.burned_in.masking import find_text_regions, mask_regions
from surgsynth.data.deduplication import compute_thumbnail_signature
from surgsynth.data.sources import FrameSource
from surgsynth.errors import SurgsynthError
from surgsynth.io.image_writer import write_image
from surgsynth.io.images import encode_thumbnail
from surgsynth.utils.concurrency import map_with_prefetch

KEYFRAME_COUNT = 12

ExtractionResult = Sample | tuple[Path, SurgsynthError]


class FrameExtractor:
    """Writes the images of `source` to `directory`, under temporary names."""

    def __init__(
        self, source: FrameSource, source_index: int, options: PrepareOptions, directory: Path
    ) -> None:
        self._source = source
        self._source_index = source_index
        self._options = options
        self._directory = directory
        self._excluded_ranges = [
            excluded for excluded in options.excluded_ranges if excluded.matches_video(source.path)
        ]
        self._content_windows: dict[Size, Window] = {}

    def iter_samples(self) -> Iterator[ExtractionResult]:
        """Yield a sample for each frame in order, or its path and error if it is unusable."""
        frames = self._source.iter_frames(self._options.every)
        if not self._options.keep_all and not self._options.crop:
            keyframes = self._source.sample_keyframes(KEYFRAME_COUNT)
            # A short video has few keyframes, and its first one may be black.
            first_frames = list(islice(frames, max(0, KEYFRAME_COUNT - 2 * len(keyframes))))
            self._detect_borders(keyframes + first_frames)
            frames = chain(first_frames, frames)
        frames = map(self._skip_if_excluded, frames)
        if self._options.keep_text:
            return map_with_prefetch(
                lambda item: self._extract_sample(item[0], self._preload_frame(item[1]), []),
                enumerate(frames),
            )
        results = find_text_regions(
            map_with_prefetch(self._preload_frame, frames), _try_load_images
        )
        return map_with_prefetch(
            lambda item: self._extract_sample(item[0], *item[1]), enumerate(results)
        )

    def _detect_borders(self, frames: Iterable[LazyFrame]) -> None:
        def compute_profiles(frame: LazyFrame) -> list[tuple[Size, ContentProfile]]:
            images = _try_load_images(self._preload_frame(frame))
            return [(get_image_size(image), compute_content_profile(image)) for image in images]

        by_size = defaultdict(list)
        for size, profile in chain.from_iterable(map_with_prefetch(compute_profiles, frames)):
            by_size[size].append(profile)
        self._content_windows = {
            size: find_content_window(group) for size, group in by_size.items()
        }

    def _skip_if_excluded(self, frame: LazyFrame) -> LazyFrame:
        """Give a frame in an excluded time range no views, so that it is never converted."""
        for _, start, end in self._excluded_ranges:
            if frame.time is not None and start <= frame.time <= end:
                return frame._replace(load_views=list, load_yuv_views=list)
        return frame

    def _preload_frame(self, frame: LazyFrame) -> LazyFrame:
        """Decode `frame` and apply the user's `mask` regions.

        An error is stored too: a retry that succeeded would bypass the search for burned-in text.
        """
        future: Future[list[View]] = Future()
        try:
            views = frame.load_views()
            regions = self._options.masks if views else ()
            windows = [region.to_window(get_image_size(views[0].image)) for region in regions]
            future.set_result(_mask_views(views, windows))
        except SurgsynthError as error:
            future.set_exception(error)
        return frame._replace(load_views=future.result, load_yuv_views=list)

    def _extract_sample(
        self, frame_index: int, frame: LazyFrame, text_regions: list[Window]
    ) -> ExtractionResult:
        sample = Sample(frame.source, frame.time, self._source.split, frame.image_frame)
        try:
            views = _mask_views(frame.load_views(), text_regions)
            if not views:
                return replace(sample, drop_reason=EXCLUDED)
            window = self._select_window(views)
            sample.images = list(self._write_images(frame_index, frame, views, window))
        except SurgsynthError as error:
            return frame.source, error
        analysis_images = [downsample_image(window.crop_image(view.image)) for view in views]
        sample.text_regions = text_regions
        sample.metrics = list(map(compute_quality_metrics, analysis_images))
        sample.signatures = list(map(compute_thumbnail_signature, analysis_images))
        sample.thumbnail = encode_thumbnail(analysis_images[0])
        return sample

    def _select_window(self, views: Sequence[View]) -> Window:
        size = get_image_size(views[0].image)
        if self._options.crop:
            return self._options.crop.to_window(size)
        full_window = Window(0, 0, *size)
        window = self._content_windows.get(size, full_window)
        boxes = [box for view in views for box in view.boxes or ()]
        # A box in the border means that this frame's field of view is wider than the others'.
        return window if len(window.crop_boxes(boxes, size)) == len(boxes) else full_window

    def _iter_crops(
        self, frame_index: int, window: Window
    ) -> Iterator[tuple[int | None, Window, Size]]:
        """Yield the index, window and output size of each crop within `window`."""
        options = self._options
        size = None
        if options.size is not None:
            size = resolve_input_size(options.size, [window.size], MAX_OUTPUT_SIZE)
        if not options.crop_count:
            crop = window.fit_window(size) if size and not str(options.size).isdigit() else window
            yield None, crop, size or crop.size
        rng = np.random.default_rng([options.seed, self._source_index, frame_index])
        for crop_index in range(1, options.crop_count + 1):
            crop = window.fit_window(size or window.size, options.crop_scale, rng.random(2))
            yield crop_index, crop, size or crop.size

    def _write_images(
        self, frame_index: int, frame: LazyFrame, views: list[View], window: Window
    ) -> Iterator[ExtractedImage]:
        input_views = frame.image_frame.views if frame.image_frame else ()
        origin = input_views[0].origin if input_views else None
        class_name = input_views[0].category if input_views else None
        model_paths = {view.path for view in input_views if view.model_labelled}
        ignored_boxes = self._get_ignored_boxes(input_views)
        prefix = f"{self._source_index}-{frame_index}"
        view_size = get_image_size(views[0].image)
        for crop_index, crop, size in self._iter_crops(frame_index, window):
            cropped_views = [_crop_view(view, crop, size) for view in views]
            cropped_boxes = [crop.crop_boxes(boxes, view_size) for boxes in ignored_boxes]
            ignored_by_view = self._pack_boxes(cropped_views, cropped_boxes)
            for view_name, view in self._pack_views(cropped_views).items():
                path = self._directory / f"{prefix}-{crop_index}-{view_name}.png"
                write_image(path, view.image, origin, class_name)
                source_path = frame.get_view_path(view_name)
                is_packed = view_name == "both"
                output_frame = Frame(
                    path,
                    get_image_size(view.image),
                    boxes=view.boxes,
                    origin=origin,
                    model_labelled=bool(model_paths) if is_packed else source_path in model_paths,
                    ignored_boxes=ignored_by_view.get(view_name, ()),
                )
                yield ExtractedImage(output_frame, source_path, view_name, crop, crop_index)

    def _get_ignored_boxes(self, input_views: Sequence[Frame]) -> list[Boxes]:
        """Return the ignored regions of each loaded view, or an empty list if there are none."""
        ignored_boxes = [view.ignored_boxes for view in input_views]
        if not any(ignored_boxes):
            return []
        stereo = self._source.stereo
        if stereo.layout and len(input_views) == 1:
            placeholder = np.zeros((*input_views[0].size[::-1], 3), np.uint8)
            views = stereo.layout.split_views(View(placeholder, ignored_boxes[0]))
            ignored_boxes = [view.boxes or () for view in views]
        return ignored_boxes[::-1] if stereo.swap else ignored_boxes

    def _pack_boxes(self, views: list[View], boxes: list[Boxes]) -> dict[ViewName | None, Boxes]:
        """Transform the `boxes` of each view as `_pack_views` transforms the views' own."""
        if not boxes:
            return {}
        packed = self._pack_views(list(map(View, (view.image for view in views), boxes)))
        return {view_name: view.boxes or () for view_name, view in packed.items()}

    def _pack_views(self, views: list[View]) -> dict[ViewName | None, View]:
        layout = self._options.output_layout
        if len(views) == 1:
            return {None: views[0]}
        if not layout:
            return {"left": views[0], "right": views[1]}
        return {"left" if layout.packing == "none" else "both": layout.join_views(views)}


def _try_load_images(frame: LazyFrame) -> list[ImageArray]:
    """Return no images on an error, which is raised again and reported during extraction."""
    with suppress(SurgsynthError):
        return frame.load_images()
    return []


def _mask_views(views: Sequence[View], regions: Sequence[Window]) -> list[View]:
    return [view._replace(image=mask_regions(view.image, regions)) for view in views]


def _crop_view(view: View, window: Window, size: Size) -> View:
    boxes = view.boxes and window.crop_boxes(view.boxes, get_image_size(view.image))
    return View(resize_image(window.crop_image(view.image), size), boxes)
