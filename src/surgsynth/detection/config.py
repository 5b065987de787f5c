"""The config fields that all detection methods share."""

from typing import Literal

from pydantic import Field

from surgsynth.models.config import MethodConfig


class DetectionConfig(MethodConfig):
    """Batch composition and augmentation. Defaults follow Table S.2 of Torkamani-Azar et al.

    Attributes:
        batch: The batch size.
        synthetic_share: The mean fraction of a batch that is synthetic, given synthetic frames.
        synthetic_first: Whether that fraction starts high and ends low.
        fresh_composites: Whether to draw new composites from the output of `augment`.
        unlabelled_share: The fraction of the other samples that is pseudo-labelled, given any.
        hue: The maximum relative change of hue.
        saturation: The maximum relative change of saturation.
        brightness: The maximum relative change of brightness.
        shift: The maximum translation, as a fraction of the input size.
        zoom: The maximum relative change of scale.
        degrees: The maximum rotation.
        flip: Whether to mirror half of the samples. "auto" does unless a class depends on its side.
    """

    batch: int = Field(16, ge=2, le=1024)
    synthetic_share: float = Field(0.5, gt=0, lt=1)
    synthetic_first: bool = True
    fresh_composites: bool = True
    unlabelled_share: float = Field(0.6, gt=0, lt=1)
    hue: float = Field(0.015, ge=0, le=1)
    saturation: float = Field(0.7, ge=0, le=1)
    brightness: float = Field(0.4, ge=0, le=1)
    shift: float = Field(0.1, ge=0, le=0.5)
    zoom: float = Field(0.5, ge=0, lt=1)
    degrees: float = Field(0, ge=0, le=180)
    flip: bool | Literal["auto"] = "auto"

    def get_synthetic_fraction(self, progress: float) -> float:
        """Return the synthetic fraction of a batch at `progress`, in [0, 1], through the run.

        Diversity helps most early in training, and real frames refine the details at its end.
        """
        amplitude = min(self.synthetic_share, 1 - self.synthetic_share) * self.synthetic_first
        return self.synthetic_share + amplitude * max(-1, min(1, 2 - 4 * progress))
