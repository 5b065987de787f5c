"""The config of the `fast` method."""

from pydantic import Field

from surgsynth.detection.config import DetectionConfig


class CenterNetConfig(DetectionConfig):
    reviews: int = Field(4, ge=1, le=1000, exclude=True)
    batch: int = Field(8, ge=2, le=1024)
    learning_rate: float = Field(0.01, gt=0, le=1)
    backbone_lr_scale: float = Field(0.04, gt=0, le=1)
    """Relative to `learning_rate`. A higher value generalizes worse to new patients."""
    synthetic_share: float = Field(0.7, gt=0, lt=1)
    synthetic_first: bool = False
    zoom: float = Field(0.4, ge=0, lt=1)
    degrees: float = Field(20, ge=0, le=180)
