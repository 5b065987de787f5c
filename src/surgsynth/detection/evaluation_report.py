"""The report of `surgsynth evaluate detection`. It names none of the user's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from surgsynth.core.types import Detection, Frame
from surgsynth.data.digests import compute_content_digests
from surgsynth.data.frame_loader import load_frames
from surgsynth.detection.evaluation_result import DetectionEvaluation
from surgsynth.detection.network import DEFAULT_CONFIDENCE
from surgsynth.io.images import encode_thumbnail
from surgsynth.metrics.box_matching import CONFIDENCE_GRID
from surgsynth.metrics.tip_error import TipMatches
from surgsynth.reports.html import ReportImage, Section, write_report
from surgsynth.reports.plots import plot_f1_curves, plot_precision_recall
from surgsynth.reports.visualization import draw_detections

WORST_FRAME_COUNT = 12


def write_evaluation_report(
    path: Path,
    result: DetectionEvaluation,
    precision_curves: Mapping[str, Sequence[float]],
    f1_curves: Mapping[str, Sequence[float]],
    worst_frames: Section,
) -> None:
    """Write `result`, with each class's precision over recall and F1 over `CONFIDENCE_GRID`."""
    class_text = (
        f"COCO's average precision on {result.frames} frames of the {result.split} split. The "
        f"other metrics are at a confidence of {DEFAULT_CONFIDENCE}. Precision, recall and F1 "
        "match boxes at an IoU of 0.5. F1 by tip position matches a detection to a label that "
        f"contains its centre. Within a label's diagonal: {result.describe_tips()}"
    )
    confusion_text = (
        "Boxes are matched at an IoU of 0.5, regardless of class. The last column counts labels "
        "with no detection, and the last row counts detections with no label."
    )
    video_text = (
        "Precision, recall and F1 pool the classes. The command's output names the videos, "
        "under the same numbers."
    )
    precision_plot = ReportImage(plot_precision_recall(precision_curves), "At an IoU of 0.5")
    f1_plot = ReportImage(
        plot_f1_curves(CONFIDENCE_GRID, f1_curves, result.suggested_confidence),
        "F1 at an IoU of 0.5. A dashed line marks the suggested threshold",
    )
    sections = [
        Section("Classes", class_text, result.get_table(), [precision_plot], result.notes),
        Section("Confusion matrix", confusion_text, result.confusion.get_table()),
        Section("Videos", video_text, result.get_video_table(include_names=False)),
        Section("Confidence threshold", result.describe_threshold(), images=[f1_plot]),
        worst_frames,
    ]
    write_report(path, "Detection", sections)


def build_worst_section(
    frames: Sequence[Frame],
    detections: Sequence[Sequence[Detection]],
    matches: Sequence[TipMatches],
    class_names: Sequence[str],
) -> Section:
    severities = [
        (match.false_negatives + match.false_positives, max(match.errors, default=0))
        for match in matches
    ]
    indices = sorted(range(len(frames)), key=severities.__getitem__, reverse=True)
    indices = indices[:WORST_FRAME_COUNT]
    images = load_frames([frames[index] for index in indices], None)
    gallery = []
    for index, image in zip(indices, images, strict=True):
        [digest] = compute_content_digests([frames[index]])
        match = matches[index]
        caption = f"{digest}: {match.false_negatives} missed, {match.false_positives} spurious"
        overlay = draw_detections(image, detections[index], class_names, frames[index].boxes or ())
        gallery.append(ReportImage(encode_thumbnail(overlay, 512), caption, "jpeg"))
    text = (
        "Labels are white, and detections are in colour. The error may be in the label. "
        "A frame's id is the first 16 digits of its file's SHA-256."
    )
    return Section("The worst frames", text, gallery=gallery, gallery_width=20)
