"""Hyperparameters of the `fast` synthesis method."""

from pydantic import Field

from surgsynth.models.config import MethodConfig


class LatentDiffusionConfig(MethodConfig):
    width: int = Field(64, ge=16, le=512, multiple_of=16)
    """Channels at the denoiser's finest resolution. The decoder also scales with it."""
    batch: int = Field(4, ge=1, le=256)
    """The decoder's batch size in each process."""
    learning_rate: float = Field(0.02, gt=0)
    passes: int = Field(120, ge=1)
    """The denoiser's maximum number of epochs on 100 frames. It limits memorization."""
    adversarial_weight: float = Field(0.1, ge=0)
    guidance: float = Field(1.0, ge=0, le=4)
    sampling_steps: int = Field(4, ge=2, le=50)
