"""Hyperparameters of the `fast` translator."""

from pydantic import Field

from surgsynth.models.config import MethodConfig


class ResidualUnetConfig(MethodConfig):
    """The settings of `fast`.

    Attributes:
        width: The U-Net's channels at a quarter of the input size.
        batch: Crops per step in each process: half from the source, and half pseudo-source.
        learning_rate: Muon's learning rate. Adam's rates are fractions of it.
        structure_weight: The weight of the structure loss.
        consistency_weight: The weight of the warp loss between two views.
        matte: Whether a second network finds instruments and sutures, which keep their pixels.
        highlights: Whether the U-Net also predicts a layer of specular highlights.
    """

    width: int = Field(32, ge=16, le=256, multiple_of=8)
    batch: int = Field(4, ge=2, le=256, multiple_of=2)
    learning_rate: float = Field(0.006, gt=0)
    structure_weight: float = Field(1, ge=0)
    consistency_weight: float = Field(10, ge=0)
    matte: bool = True
    highlights: bool = True
