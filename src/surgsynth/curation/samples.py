"""The in-memory record of each sampled frame, whose images are already on disk."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from surgsynth.core.geometry import Window
from surgsynth.core.types import Frame, ImageArray, Split
from surgsynth.curation.quality_metrics import QualityMetrics

EXCLUDED = "excluded"
DUPLICATE = "duplicate"

ViewName = Literal["left", "right", "both"]


class ExtractedImage(NamedTuple):
    """One output image, and the file, view and window that it was extracted from."""

    frame: Frame
    source: Path
    view_name: ViewName | None
    window: Window
    crop_index: int | None
    """The 1-based index of the random crop, or None if random crops are off."""


@dataclass
class Sample:
    """One sampled frame. `metrics` and `signatures` have an item for each of its views."""

    source: Path
    time: float | None
    split: Split | None
    image_frame: Frame | None = None
    """The input frame, if `source` is an image file."""
    images: list[ExtractedImage] = field(default_factory=list)
    metrics: list[QualityMetrics] = field(default_factory=list)
    signatures: list[ImageArray] = field(default_factory=list)
    thumbnail: bytes = b""
    """A JPEG of the first view after masking, for the report."""
    text_regions: list[Window] = field(default_factory=list)
    """The regions in which burned-in text was masked, before any crop."""
    drop_reason: str | None = None
    is_color_outlier: bool = False
    case: str = ""
    class_name: str | None = None

    @property
    def is_labeled(self) -> bool:
        return any(image.frame.boxes is not None for image in self.images)

    @property
    def is_stereo(self) -> bool:
        return len(self.metrics) == 2
