"""The result of `augment`, and its HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from surgsynth.core.size import Size
from surgsynth.core.types import Frame
from surgsynth.data.burned_in.masking import MaskedText, format_masked_text
from surgsynth.data.frame_loader import load_frames
from surgsynth.detection.experiment import Comparison, describe_unlabelled_gain
from surgsynth.errors import format_items
from surgsynth.io.images import encode_thumbnail
from surgsynth.metrics.arm_difference import ArmDifference
from surgsynth.reports.html import ReportImage, Section, write_report
from surgsynth.reports.result import Result, Table
from surgsynth.reports.visualization import draw_labels

PREVIEW_COUNT = 24
PREVIEW_SIZE = 480
"""The longer side of a preview. At the output size, captions would hide small boxes."""


@dataclass(frozen=True)
class AugmentationResult(Result):
    """The result of `augment`.

    Attributes:
        synthetic: The directory of the labelled frames.
        report: The path of report.html.
        count: The number of frames that were written.
        size: Their size in pixels.
        model_labelled: The number of unlabelled frames that were pseudo-labelled and used.
        notes: Warnings about the data and the budget.
        mirrored: The classes that were mirrored.
        rotated: The classes that were rotated by any angle. The others turn by up to 10 degrees.
        real_pixels: Always true: the frames are still patient data.
        check: Detectors with these frames against detectors without, on the val split. None if
            there was no time or no val split.
        unlabelled_gain: The difference in mAP@0.5 from as many frames with labelled sources only.
        masked_text: The masked regions of the sources. The report omits them, as they name files.
    """

    synthetic: Path
    report: Path
    count: int
    size: Size
    model_labelled: int
    notes: list[str]
    mirrored: list[str]
    rotated: list[str]
    real_pixels: bool = True
    check: Comparison | None = None
    unlabelled_gain: ArmDifference | None = None
    masked_text: list[MaskedText] = field(default_factory=list)

    def get_summary_parts(self) -> list[str | Table]:
        """Return the comparison, the findings, the masked regions and the report's path."""
        return [
            self.check.get_table() if self.check else "",
            *self.format_findings(),
            *(self.check.notes if self.check else []),
            *format_masked_text(self.masked_text),
            f"See {self.report}",
        ]

    def format_findings(self) -> list[str]:
        """Return sentences on what was written and whether it helps, followed by `notes`."""
        lines = [
            f"Wrote {self.count} labelled frames at {self.size}. Every one contains real pixels, "
            "and is still patient data.",
            f"Mirrored: {format_items(self.mirrored) or 'no class'}. "
            f"Rotated freely: {format_items(self.rotated) or 'no class'}.",
            self.check.format_conclusion() if self.check else "Whether they help was not checked.",
        ]
        if self.unlabelled_gain and self.check:
            lines.append(describe_unlabelled_gain(self.unlabelled_gain, self.check.undertrained))
        return [*lines, *self.notes]


def write_augmentation_report(
    directory: Path, result: AugmentationResult, frames: Sequence[Frame], class_names: Sequence[str]
) -> None:
    """Write report.html, with previews of the first `frames`."""
    frames = frames[:PREVIEW_COUNT]
    size = Size(*(max(1, length * PREVIEW_SIZE // max(result.size)) for length in result.size))
    gallery = [
        ReportImage(
            encode_thumbnail(draw_labels(image, frame.boxes or (), class_names), PREVIEW_SIZE),
            f"{frame.path.name}: real pixels",
            "jpeg",
        )
        for frame, image in zip(frames, load_frames(frames, size), strict=True)
    ]
    text = (
        "Each is a real frame with instruments from other frames pasted into it, rotated, scaled "
        "and relit, along with their boxes. manifest.json lists each frame's sources by id: the "
        "first 16 digits of the source file's SHA-256."
    )
    sections = [
        Section("Summary", "", notes=result.format_findings()),
        *(
            [result.check.build_section(), result.check.build_video_section()]
            if result.check
            else []
        ),
        Section("The frames", text, gallery=gallery, gallery_width=20),
    ]
    write_report(directory / "report.html", "Synthetic frames for a detector", sections)
