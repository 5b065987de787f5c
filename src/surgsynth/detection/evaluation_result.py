"""The result of `surgsynth evaluate detection`."""

from dataclasses import dataclass

from surgsynth.detection.network import DEFAULT_CONFIDENCE
from surgsynth.metrics.box_matching import ConfusionMatrix
from surgsynth.reports.result import Result, Table

_CLASS_COLUMNS = {
    "ap50": "AP@0.5",
    "ap50_95": "AP@0.5:0.95",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "tip_f1": "F1 by tip position",
}


@dataclass(frozen=True)
class VideoEvaluation:
    """The metrics of one video or case. Precision, recall and F1 pool all classes.

    Attributes:
        name: The case, subdirectory or video file. The report omits it.
        first_frame: The id of its first scored frame.
        frames: The number of frames that were scored.
        map50: The mAP@0.5 of the classes that it has labels of. None if it has no labels.
        precision: None if it has no detections.
        recall: None if it has no labels.
        f1: None if it has no labels.
    """

    name: str
    first_frame: str
    frames: int
    map50: float | None
    precision: float | None
    recall: float | None
    f1: float | None

    def format_cells(self) -> list[str]:
        """Format the frame count and the metrics."""
        metrics = self.map50, self.precision, self.recall, self.f1
        cells = ["undefined" if metric is None else f"{metric:.3f}" for metric in metrics]
        return [str(self.frames), *cells]


@dataclass(frozen=True)
class DetectionEvaluation(Result):
    """The result of `evaluate_detection`.

    Average precision counts all detections. The other metrics count those that `detect` reports
    by default.

    Attributes:
        split: The split that was scored.
        frames: The number of frames that were scored.
        map50: COCO's mean average precision at an IoU of 0.5, in [0, 1].
        map50_95: Its mean over IoU thresholds from 0.5 to 0.95.
        precision: The mean over classes of the precision at an IoU of 0.5.
        recall: The same for recall.
        f1: The same for F1.
        tip_f1: The same for F1 by tip position, in which a detection matches a label of its class
            that contains its center.
        classes: The "ap50", "ap50_95", "precision", "recall", "f1" and "tip_f1" of each class that
            has labels.
        confusion: The matches at an IoU of 0.5, regardless of class.
        videos: The metrics of each video, in the order that the report numbers them.
        suggested_confidence: The confidence threshold with the best mean F1 on this split. None if
            F1 is 0 at every threshold.
        suggested_f1: The mean F1 at that threshold, which is optimistic for other frames.
        tip_error: The median distance between the centers of matched boxes, in pixels of the
            original frames. None if no box was matched.
        tip_error_p90: The 90th percentile of that distance.
        found: True positives, among the boxes that `detect` reports by default.
        missed: False negatives.
        spurious: False positives.
        leaked_frames: The number of frames that were excluded as copies of training frames.
        model_labelled_frames: The number that were excluded because a model labelled them.
        undertrained: Whether the model has fewer steps than its method's minimum.
        notes: Warnings about the model and the data.
    """

    split: str
    frames: int
    map50: float
    map50_95: float
    precision: float
    recall: float
    f1: float
    tip_f1: float
    classes: dict[str, dict[str, float]]
    confusion: ConfusionMatrix
    videos: list[VideoEvaluation]
    suggested_confidence: float | None
    suggested_f1: float
    tip_error: float | None
    tip_error_p90: float | None
    found: int
    missed: int
    spurious: int
    leaked_frames: int
    model_labelled_frames: int
    undertrained: bool
    notes: list[str]

    def get_summary_parts(self) -> list[str | Table]:
        """Return the metrics of each class and video, the confusion matrix and the notes."""
        return [
            f"On {self.frames} frames of the {self.split} split. All metrics but AP are at a "
            f"confidence of {DEFAULT_CONFIDENCE}.",
            self.get_table(),
            self.describe_tips(),
            "Confusion matrix:",
            self.confusion.get_table(),
            "Each video, with its classes pooled in precision, recall and F1:",
            self.get_video_table(),
            self.describe_threshold(),
            *self.notes,
        ]

    def get_table(self) -> list[list[str]]:
        """Return the metrics of each class, and their means, as rows of text with a header."""
        rows = [(name, [row[key] for key in _CLASS_COLUMNS]) for name, row in self.classes.items()]
        means = [self.map50, self.map50_95, self.precision, self.recall, self.f1, self.tip_f1]
        rows.append(("Mean", means))
        cells = [[name, *(f"{metric:.3f}" for metric in metrics)] for name, metrics in rows]
        return [["Class", *_CLASS_COLUMNS.values()], *cells]

    def get_video_table(self, include_names: bool = True) -> list[list[str]]:
        """Return each video's metrics as rows, with its name or else its first frame's id."""
        header = ["Video", "Name" if include_names else "First frame", "Frames", "mAP@0.5"]
        rows = [
            [str(number), video.name if include_names else video.first_frame, *video.format_cells()]
            for number, video in enumerate(self.videos, 1)
        ]
        return [[*header, "Precision", "Recall", "F1"], *rows]

    def describe_tips(self) -> str:
        """Describe the match counts and the tip error."""
        counts = f"{self.found} tips found, {self.missed} missed and {self.spurious} spurious."
        if self.tip_error is None:
            return counts
        return (
            f"{counts} The median tip error is {self.tip_error:.1f} px, and the 90th percentile "
            f"is {self.tip_error_p90:.1f} px."
        )

    def describe_threshold(self) -> str:
        """Describe the suggested confidence threshold, and the split to choose one on."""
        if self.suggested_confidence is None:
            return "No confidence threshold is suggested: F1 is 0 at every threshold."
        text = (
            f"The suggested confidence threshold is {self.suggested_confidence:.2f}, where the "
            f"mean F1 is {self.suggested_f1:.3f}."
        )
        if self.split == "val":
            return text
        return (
            f"{text} It was chosen on the {self.split} split, so do not use it to report test "
            "metrics. Choose the threshold on the val split."
        )
