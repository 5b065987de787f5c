"""The command `surgsynth segment`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import numpy as np

from surgsynth.core.types import Frame, ImageArray
from surgsynth.data.burned_in.masking import (
    MaskedText,
    MaskLog,
    format_masked_text,
    load_masked_frames,
)
from surgsynth.data.dataset import open_dataset
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.frame_loader import load_frames
from surgsynth.data.labelled_frames import require_boxes
from surgsynth.io.images import encode_thumbnail
from surgsynth.io.splits import select_held_out_split
from surgsynth.reports.html import ReportImage, Section, write_report
from surgsynth.reports.result import Result, Table
from surgsynth.reports.visualization import draw_labels
from surgsynth.runtime.device import Runtime
from surgsynth.segmentation.export import MaskExporter
from surgsynth.segmentation.segmenter import MIN_GOOD_QUALITY, InstrumentMask, InstrumentSegmenter
from surgsynth.utils.filesystem import PathLike, require_empty, stage_directory
from surgsynth.utils.logging import get_logger
from surgsynth.utils.progress import track_progress
from surgsynth.utils.sequences import subsample_evenly

logger = get_logger(__name__)

PREVIEW_COUNT = 24
PREVIEW_SIZE = 480
GOOD_COLOR = (0, 255, 120)
POOR_COLOR = (80, 120, 255)


@dataclass(frozen=True)
class SegmentationResult(Result):
    """The result of `segment`.

    Attributes:
        dataset: The output directory.
        report: The path of report.html.
        frames: The number of frames that were written.
        masks: The number of masks, which is that of the boxes.
        good_masks: The number whose quality is at least 0.7.
        classes: The "masks", "good_masks" and "mean_quality" of each class.
        masked_text: The regions of burned-in text that were masked.
    """

    dataset: Path
    report: Path
    frames: int
    masks: int
    good_masks: int
    classes: dict[str, dict[str, float]]
    masked_text: list[MaskedText] = field(default_factory=list)

    def get_summary_parts(self) -> list[str | Table]:
        """Return the counts, the masked regions and the report's path."""
        masked_text = format_masked_text(self.masked_text)
        return [self.describe_masks(), self.get_table(), *masked_text, f"See {self.report}"]

    def describe_masks(self) -> str:
        """State how many masks there are, and how many are good."""
        return (
            f"{self.masks} model-labelled masks in {self.frames} frames. {self.good_masks} are "
            f"good: their quality is at least {MIN_GOOD_QUALITY}."
        )

    def get_table(self) -> list[list[str]]:
        """Return each class's counts and mean quality as rows of text, with a header."""
        rows = [
            [name, f"{row['masks']}", f"{row['good_masks']}", f"{row['mean_quality']:.2f}"]
            for name, row in self.classes.items()
        ]
        return [["Class", "Masks", "Good", "Mean quality"], *rows]


def segment(
    data: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    keep_text: bool = False,
    device: str = "auto",
) -> SegmentationResult:
    """Write a dataset with a SAM 2 mask of the whole instrument for each box.

    The masks are cached, so an interrupted call loses little work.

    Args:
        data: A dataset with YOLO, VOC or COCO boxes. Its unlabelled frames are omitted.
        out: A new or empty output directory.
        split: "train", "val" or "test". The default is all of them.
        keep_text: Whether to leave burned-in text in the frames unmasked.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The output's paths, and the number and quality of the masks.
    """
    require_empty(Path(out))
    segmenter = InstrumentSegmenter(Runtime.create(device))
    dataset = open_dataset(data)
    logger.info(dataset.describe())
    frames = require_boxes(
        dataset, None if split is None else select_held_out_split(dataset, split)
    )
    mask_log = MaskLog()
    images = load_frames(frames, None) if keep_text else load_masked_frames(frames, None, mask_log)
    preview_frames = set(
        subsample_evenly([frame for frame in frames if frame.boxes], PREVIEW_COUNT)
    )
    gallery = []
    qualities = defaultdict(list)

    with stage_directory(Path(out)) as directory:
        exporter = MaskExporter(directory, frames, dataset.classes)
        for frame, image in zip(track_progress(frames, "Segmenting"), images, strict=True):
            boxes = frame.boxes or ()
            masks = segmenter.segment_frame(image, boxes)
            exporter.write_frame(frame, image, masks)
            for box, mask in zip(boxes, masks, strict=True):
                qualities[box.name].append(mask.quality)
            if frame in preview_frames:
                gallery.append(_create_preview(frame, image, masks, dataset.classes))
        exporter.write_annotations()

        good_counts = {
            name: sum(value >= MIN_GOOD_QUALITY for value in values)
            for name, values in qualities.items()
        }
        result = SegmentationResult(
            dataset=Path(out),
            report=Path(out) / "report.html",
            frames=len(frames),
            masks=sum(map(len, qualities.values())),
            good_masks=sum(good_counts.values()),
            classes={
                name: {
                    "masks": len(values),
                    "good_masks": good_counts[name],
                    "mean_quality": fmean(values),
                }
                for name, values in sorted(qualities.items())
            },
            masked_text=mask_log.entries,
        )
        text = "Good masks are green, and the others blue. Captions give each box's quality."
        sections = [
            Section("Summary", result.describe_masks(), result.get_table()),
            Section("The masks", text, gallery=gallery, gallery_width=20),
        ]
        write_report(directory / "report.html", "Instrument masks", sections)
    return result


def _create_preview(
    frame: Frame, image: ImageArray, masks: Sequence[InstrumentMask], class_names: Sequence[str]
) -> ReportImage:
    boxes = frame.boxes or ()
    overlay = image.copy()
    for result in masks:
        color = np.array(GOOD_COLOR if result.is_good else POOR_COLOR)
        overlay[result.mask > 0] = 0.65 * image[result.mask > 0] + 0.35 * color
    scores = [f"{box.name} {mask.quality:.2f}" for box, mask in zip(boxes, masks, strict=True)]
    [digest] = compute_content_digests([frame])
    thumbnail = encode_thumbnail(draw_labels(overlay, boxes, class_names), PREVIEW_SIZE)
    return ReportImage(thumbnail, f"{digest}: {', '.join(scores)}", "jpeg")
