"""The metadata that is stored with a model. Aliases are the JSON keys of the file format."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from surgsynth.core.size import Size
from surgsynth.models.registry import get_methods
from surgsynth.models.serialization import TensorFileHeader


class ModelSpec(BaseModel):
    """Everything needed to rebuild a model's network.

    Attributes:
        task: "synthesis", "detection" or "translation".
        method: The method's name within the task.
        size: The training size in pixels.
        seed: The training seed.
        classes: The number of training frames of each class.
        box_classes: The box classes that a generator is conditioned on.
        parent: The digest of the model that this one was fine-tuned from.
        config: The stored fields of the method's config.
    """

    # Forbidding extra keys keeps a damaged key from falling back to its default.
    model_config = ConfigDict(extra="forbid", validate_by_name=True, serialize_by_alias=True)

    task: str = Field(alias="family")
    method: str
    size: Size
    seed: int
    classes: dict[str, int] = {}
    box_classes: list[str] = Field([], alias="tools")
    parent: str | None = None
    config: dict[str, Any] = Field(alias="settings")

    @field_validator("size")
    @classmethod
    def _check_size(cls, size: Size) -> Size:
        if min(size) < 2:
            raise ValueError(f"width and height must be at least 2, not {size}")
        return size


class ModelHeader(TensorFileHeader):
    """The header of a model file."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: str = "surgsynth-model"
    version: int = 3
    spec: ModelSpec = Field(alias="recipe")
    step: int
    metrics: dict[str, float] = Field({}, alias="figures")
    training_digests: list[str] = Field([], alias="learnt_from")
    """The content digest of each training frame, including those of parent models."""
    text_masked: bool = False
    """Whether burned-in text was masked in all of those frames."""
    single_instance_classes: list[str] = []
    """Classes with at most one box in every training frame."""
    parent_steps: int | None = None
    """`total_steps` of the model that this one was fine-tuned from, if it was recorded."""

    @property
    def total_steps(self) -> int | None:
        """The steps of this model and all its parents. None if a parent's were not recorded."""
        if self.spec.parent and self.parent_steps is None:
            return None
        return self.step + (self.parent_steps or 0)

    @property
    def min_steps(self) -> int:
        """The method's minimum number of training steps."""
        method = get_methods(self.spec.task).get(self.spec.method)
        return method.min_steps if method else 0

    @property
    def undertrained(self) -> bool:
        """Whether the model is known to have fewer steps than `min_steps`."""
        return self.total_steps is not None and self.total_steps < self.min_steps

    def get_output_flags(self) -> dict[str, bool]:
        """Return the properties of the model that its outputs record."""
        return {"text_masked": self.text_masked, "undertrained": self.undertrained}

    def get_warnings(self) -> list[str]:
        """Return what a result from this model must say about it."""
        if not self.undertrained:
            return []
        return [
            f"The model is undertrained: it has {self.total_steps} training steps, and "
            f"{self.spec.method} needs at least {self.min_steps}. Train a new run with more "
            "`steps` or `minutes` before you rely on its output."
        ]
