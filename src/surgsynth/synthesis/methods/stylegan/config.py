"""Hyperparameters of `diffaugment` and `ada`. The defaults follow Torkamani-Azar et al."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from surgsynth.models.config import MethodConfig

FULL_WIDTH = 512

_PAPER_PRESET = {
    "width": FULL_WIDTH,
    "channel_base": 32768,
    "batch": 32,
    "group": 4,
    "learning_rate": 0.001,
    "r1_gamma": 10,
    "mirror": False,
}


class StyleGanConfig(MethodConfig):
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": _PAPER_PRESET,
        "knotting-conditional": _PAPER_PRESET | {"learning_rate": 0.002},
        "go-around-conditional": _PAPER_PRESET | {"group": 8},
        "neurosurgery": _PAPER_PRESET | {"mirror": True},
        "low-shot": _PAPER_PRESET | {"batch": 8, "learning_rate": 0.002},
        "cpu": _PAPER_PRESET
        | {"width": 64, "channel_base": 16384, "batch": 8}
        | {"learning_rate": 0.0025, "r1_gamma": "auto"},
    }

    width: int = Field(FULL_WIDTH, ge=8, le=FULL_WIDTH, multiple_of=8)
    """The maximum number of channels in a layer. All layers scale with it."""
    channel_base: int = Field(32768, ge=1024, le=65536)
    """At full width, a resolution has `channel_base / resolution` channels."""
    mapping_depth: int = Field(2, ge=1, le=16)
    batch: int = Field(32, ge=2, le=1024)
    """The total batch size over all processes."""
    group: int = Field(4, ge=2, le=64)
    """The group size of the minibatch standard deviation."""
    learning_rate: float = Field(0.001, gt=0)
    r1_gamma: float | Literal["auto"] = 10
    path_weight: float = Field(2, ge=0)
    mixing: float = Field(0.9, ge=0, le=1)
    average_kimg: float = Field(10, gt=0)
    """The EMA half-life, in thousands of frames."""
    mirror: bool = False
    at_once: int | None = Field(None, ge=1, exclude=True)
    """The maximum micro-batch size. By default it depends on the device's memory."""
    checkpoint_seconds: float = Field(60, ge=0, exclude=True)  # a checkpoint can be 1 GB

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if self.batch % self.group:
            raise ValueError(f"batch, {self.batch}, must be a multiple of group, {self.group}")
        if self.r1_gamma != "auto" and self.r1_gamma < 0:
            raise ValueError(f"r1_gamma must be at least 0, not {self.r1_gamma}")
        return self


class AdaConfig(StyleGanConfig):
    p: float | None = Field(None, ge=0, le=1)
    """A fixed probability for each transform. By default it is adaptive."""
    target: float = Field(0.6, gt=0, lt=1)
    """The target mean sign of the logits on real frames."""
    adaptation_kimg: float = Field(500, gt=0)
    """Thousands of frames over which `p` can rise from 0 to 1."""
