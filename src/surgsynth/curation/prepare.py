"""The `prepare` command: from videos and images to a curated dataset with splits."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from surgsynth.core.stereo import parse_stereo_layout
from surgsynth.core.types import SPLITS
from surgsynth.curation.cases import assign_cases, infer_cases, match_case_table
from surgsynth.curation.extraction import FrameExtractor
from surgsynth.curation.frame_count import choose_interval, describe_count_mismatch, limit_samples
from surgsynth.curation.options import (
    DEFAULT_INTERVAL,
    PrepareOptions,
    Region,
    RegionLike,
    TimeRange,
    parse_split_fractions,
)
from surgsynth.curation.output import move_images, write_annotations, write_sample_manifest
from surgsynth.curation.quality_filter import filter_samples, find_cross_split_duplicates
from surgsynth.curation.report import ReportBuilder
from surgsynth.curation.samples import Sample
from surgsynth.curation.split_assignment import assign_splits
from surgsynth.data.burned_in.masking import MaskedText, MaskLog, format_masked_text
from surgsynth.data.sources import FrameSource, SourceSet, StereoOptions, find_sources
from surgsynth.errors import DataError, ParameterError, SurgsynthError, format_counts, format_items
from surgsynth.io.annotations.class_names import split_class_names
from surgsynth.io.annotations.writer import parse_label_formats
from surgsynth.io.filenames import get_source_names
from surgsynth.io.manifest import SPLIT_GAP_DIRECTORY
from surgsynth.reports.html import write_report
from surgsynth.reports.result import Result
from surgsynth.utils.filesystem import PathLike, require_empty, stage_directory
from surgsynth.utils.logging import get_logger
from surgsynth.utils.progress import track_progress
from surgsynth.utils.sequences import ensure_list

logger = get_logger(__name__)

MAX_SAMPLE_COUNT = 500_000


@dataclass(frozen=True)
class PrepareResult(Result):
    """The result of `prepare`.

    Attributes:
        out: The dataset directory.
        report: The HTML report of the kept and dropped frames.
        kept: Number of kept frames. A stereo pair counts as one frame.
        images: Number of image files, counting every view and random crop.
        splits: Number of kept frames in each split. "spare" counts the gaps between splits.
        dropped: Number of dropped frames for each reason.
        unreadable: An error message for each input file that could not be used.
        near_duplicates: Pairs of near-duplicate images in different splits, relative to `out`.
        colour_outliers: Number of kept frames with an outlying color, which may be out-of-body.
        notes: Warnings about the inputs, and how the splits were assigned.
        masked_text: The regions in which burned-in text was masked. The text is never decoded.
    """

    out: Path
    report: Path
    kept: int
    images: int
    splits: dict[str, int]
    dropped: dict[str, int]
    unreadable: list[str]
    near_duplicates: list[tuple[str, str]]
    colour_outliers: int
    notes: list[str]
    masked_text: list[MaskedText]

    def get_summary_parts(self) -> list[str]:
        """Return the frame counts, the warnings and the report's path."""
        warning_counts = {
            "files could not be used": len(self.unreadable),
            "held-out frames have a near duplicate in another split": len(self.near_duplicates),
            "kept frames are color outliers, and may be out-of-body": self.colour_outliers,
        }
        return [
            f"Kept {self.kept} frames as {self.images} images: {format_counts(self.splits)}.",
            f"Dropped {format_counts(self.dropped)}." if self.dropped else "",
            *(f"{count} {warning}." for warning, count in warning_counts.items() if count),
            *format_masked_text(self.masked_text),
            f"See {self.report}",
        ]


def prepare(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    size: int | str | None = None,
    every: float | None = None,
    count: int | None = None,
    keep_all: bool = False,
    keep_text: bool = False,
    stereo: str | None = None,
    right: PathLike | None = None,
    right_offset: float = 0,
    swap_eyes: bool = False,
    out_stereo: str | None = None,
    crop: RegionLike | None = None,
    mask: Sequence[RegionLike] = (),
    exclude: Sequence[str] = (),
    crops: int = 0,
    crop_scale: float = 0.8,
    cases: PathLike | None = None,
    subfolders: str = "cases",
    split: str | Sequence[float] = (70, 15, 15),
    classes: Sequence[str] = (),
    export: Sequence[str] = (),
    seed: int = 0,
) -> PrepareResult:
    """Convert videos, image directories and labelled datasets to one curated dataset with splits.

    This is not anonymization: faces and file names remain, and text masking can miss text.

    Args:
        inputs: Videos, images, directories of either, or labelled datasets.
        out: The dataset directory, which must be new or empty.
        size: The longer side of each view in pixels, or "WxH", which also center-crops to that
            aspect ratio. By default frames are not resized.
        every: Seconds between the sampled frames of a video. 0 samples every frame. The default
            is 1, or an interval that suits `count`.
        count: The number of frames to keep, evenly spaced among those that pass curation.
            Labelled frames are always kept. By default there is no limit.
        keep_all: Turn off the quality filter, deduplication and border cropping.
        keep_text: Turn off the masking of burned-in text.
        stereo: The layout of two views within an input frame, such as "side-by-side".
        right: The right view's video or directory. `inputs` is then the left view's.
        right_offset: Seconds by which each event occurs later in the `right` video.
        swap_eyes: Exchange the left and right views.
        out_stereo: A layout that packs both views into one output image, or "anaglyph". By
            default each view is a separate file.
        crop: The region to keep, in place of border detection: "X,Y,WIDTH,HEIGHT" or four
            numbers, in pixels or percent of one view's upright frame.
        mask: Regions to fill with black, in the format of `crop`.
        exclude: Time ranges to drop, as "[VIDEO@]START-END", such as "case1.mp4@12:30-end".
        crops: Number of random crops that replace each frame, from 0 to 100.
        crop_scale: A random crop's width and height as a fraction of the frame's, in (0, 1].
        cases: A CSV file or workbook that maps files to patients or cases, and optionally splits.
        subfolders: Whether the subdirectories of an input are "cases" or "classes".
        split: Relative sizes of the train, val and test splits.
        classes: Class names to declare in data.yaml and classes.txt, for later labelling.
        export: Additional annotation formats to write: "coco" or "voc".
        seed: Seed of the split assignment and the random crops.

    Returns:
        The frame counts, the warnings and the path of the HTML report.

    Raises:
        ParameterError: An argument is invalid.
        DataError: No frame is usable, or the `cases` table is incomplete or inconsistent.
        OutputError: `out` is not empty or cannot be written.
    """
    options = PrepareOptions(
        every=DEFAULT_INTERVAL if every is None else every,
        count=count,
        size=size,
        keep_all=keep_all,
        keep_text=keep_text,
        crop=None if crop is None else Region.parse(crop, "crop"),
        masks=[Region.parse(region, "mask") for region in ensure_list(mask)],
        excluded_ranges=[TimeRange.parse(text) for text in ensure_list(exclude)],
        crop_count=crops,
        crop_scale=crop_scale,
        output_layout=parse_stereo_layout(out_stereo, "out_stereo") if out_stereo else None,
        seed=seed,
    )
    if subfolders not in ("cases", "classes"):
        raise ParameterError(f"`subfolders` must be 'cases' or 'classes', not {subfolders!r}.")
    split_fractions = parse_split_fractions(split)
    export_formats = parse_label_formats(export, "export")
    require_empty(Path(out))
    stereo_options = StereoOptions.from_arguments(stereo, right, right_offset, swap_eyes)
    source_set = find_sources(ensure_list(inputs), stereo_options)
    sources = source_set.sources
    _check_excluded_ranges(options.excluded_ranges, sources)
    if count and every is None:
        options = replace(options, every=choose_interval(sources, count, options.excluded_ranges))
    names = get_source_names({path: source.root for source in sources for path in source.all_paths})
    if cases:
        case_by_path = match_case_table(sources, Path(cases), source_set.warnings)
    else:
        case_by_path = infer_cases(sources, subdirectories_are_classes=subfolders == "classes")

    with stage_directory(Path(out)) as root:
        samples = list(_extract_samples(source_set, options, root))
        if count:
            samples = limit_samples(samples, count)
        selected = [sample for sample in samples if not sample.drop_reason]
        drop_counts = dict(Counter(sample.drop_reason for sample in samples if sample.drop_reason))
        if not selected:
            raise DataError(_format_no_frames_error(source_set, drop_counts))
        if count and len(selected) != count:
            source_set.warnings.append(describe_count_mismatch(len(selected), count))
            logger.warning(source_set.warnings[-1])
        assign_cases(samples, case_by_path)
        notes = [*source_set.warnings, *assign_splits(selected, split_fractions, seed, bool(cases))]
        class_names = list(dict.fromkeys([*split_class_names(classes), *source_set.classes]))
        write_annotations(root, move_images(root, selected), class_names, export_formats)
        write_sample_manifest(root, samples, names, sources)

        duplicates = find_cross_split_duplicates(selected)
        unreadable = list(source_set.unreadable.values())
        mask_log = MaskLog()
        for sample in selected:
            mask_log.add(sample.source, sample.time, sample.text_regions)
        sections = ReportBuilder(samples, names, options).build_sections(
            [*unreadable, *notes], duplicates, mask_log.entries
        )
        write_report(root / "report.html", "Prepared dataset", sections)

    def get_path(sample: Sample) -> str:
        return sample.images[0].frame.path.relative_to(root).as_posix()

    counts = Counter(sample.split or SPLIT_GAP_DIRECTORY for sample in selected)
    return PrepareResult(
        out=Path(out),
        report=Path(out) / "report.html",
        kept=len(selected),
        images=sum(len(sample.images) for sample in selected),
        splits={name: counts[name] for name in (*SPLITS, SPLIT_GAP_DIRECTORY) if counts[name]},
        dropped=drop_counts,
        unreadable=unreadable,
        near_duplicates=[(get_path(held_out), get_path(match)) for held_out, match in duplicates],
        colour_outliers=sum(sample.is_color_outlier for sample in selected),
        notes=notes,
        masked_text=mask_log.entries,
    )


def _extract_samples(
    source_set: SourceSet, options: PrepareOptions, directory: Path
) -> Iterator[Sample]:
    """Yield the filtered samples of every source. Record unusable files in `source_set`."""
    remaining_count = MAX_SAMPLE_COUNT
    for source_index, source in enumerate(source_set.sources):
        samples = []
        try:
            results = FrameExtractor(source, source_index, options, directory).iter_samples()
            expected_count = source.estimate_frame_count(options.every)
            for result in track_progress(results, source.path.name, expected_count):
                if isinstance(result, Sample):
                    samples.append(result)
                else:
                    source_set.record_error(*result)
                if len(samples) > remaining_count or (source.video and isinstance(result, tuple)):
                    break
        except SurgsynthError as error:
            source_set.record_error(source.path, error)
        remaining_count -= len(samples)
        if remaining_count < 0:
            raise ParameterError(
                f"`every={options.every}` samples over {MAX_SAMPLE_COUNT:,} frames. Increase it."
            )
        source_set.warnings += source.video.warnings if source.video else []
        filter_samples(samples, options.keep_all)
        for sample in samples:
            for image in sample.images if sample.drop_reason else ():
                image.frame.path.unlink()
        yield from samples
    for message in [*source_set.unreadable.values(), *source_set.warnings]:
        logger.warning(message)


def _check_excluded_ranges(ranges: Sequence[TimeRange], sources: Sequence[FrameSource]) -> None:
    """Reject a range that matches no video: a misspelled name would silently keep its frames."""
    videos = [source.path for source in sources if source.video]
    for time_range in ranges:
        if not any(map(time_range.matches_video, videos)):
            qualifier = f" named {time_range.video}" if time_range.video else ""
            names = format_items(video.name for video in videos) or "none"
            raise ParameterError(f"`exclude` matches no video{qualifier}. The videos are: {names}.")


def _format_no_frames_error(source_set: SourceSet, drop_counts: Mapping[str, int]) -> str:
    reasons = list(source_set.unreadable.values())[:3] or source_set.warnings[:3]
    if drop_counts:
        counts = format_counts(drop_counts)
        reasons.append(f"Every frame was dropped: {counts}. `keep_all=True` turns curation off.")
    return " ".join(["No usable frame was found.", *reasons])
