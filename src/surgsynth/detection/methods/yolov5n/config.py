"""The config of the `yolov5n` method."""

from pydantic import Field

from surgsynth.detection.config import DetectionConfig


class YoloConfig(DetectionConfig):
    learning_rate: float = Field(0.01, gt=0, le=1)
    momentum: float = Field(0.937, ge=0, lt=1)
    weight_decay: float = Field(0.0005, ge=0, le=1)
