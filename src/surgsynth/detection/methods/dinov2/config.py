"""The config of the `dinov2` method."""

from typing import Literal

from pydantic import Field

from surgsynth.detection.config import DetectionConfig


class DinoConfig(DetectionConfig):
    reviews: int = Field(1, ge=1, le=1000, exclude=True)
    batch: int = Field(8, ge=2, le=1024)
    learning_rate: float = Field(0.01, gt=0, le=1)
    reuse: int = Field(4, ge=1, le=1024)
    """The mean number of batches that an augmented view's cached features are trained on."""
    synthetic_share: float = Field(0.7, gt=0, lt=1)
    synthetic_first: Literal[False] = False
    """A cached view outlives the step that created it, so the proportions are constant."""
    zoom: float = Field(0.4, ge=0, lt=1)
    degrees: float = Field(30, ge=0, le=180)
