"""Hyperparameters of `cross-domain` and `cyclegan`."""

from pydantic import Field

from surgsynth.models.config import MethodConfig


class CycleGanConfig(MethodConfig):
    """The defaults are those of Engelhardt et al.

    Attributes:
        width: Channels in the first layer of both generators and both discriminators.
        blocks: Residual blocks in each generator.
        cycle_weight: The weight of the cycle-consistency loss.
        learning_rate: Adam's learning rate, for all four networks.
        history: The capacity of each discriminator's image pool.
        mono_epochs: Epochs of the mono stage in the default budget.
        stereo_epochs: Epochs of the stereo stage in the default budget.
    """

    width: int = Field(64, ge=4, le=256)
    blocks: int = Field(7, ge=1, le=32)
    cycle_weight: float = Field(20, ge=0)
    learning_rate: float = Field(1e-4, gt=0)
    history: int = Field(50, ge=1, le=500)
    mono_epochs: int = Field(40, ge=0)
    stereo_epochs: int = Field(40, ge=1)
