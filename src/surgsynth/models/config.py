"""The base class of each method's typed config, and parsing of the `config` argument."""

import difflib
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from surgsynth.errors import ParameterError, format_error, format_items
from surgsynth.io.config import read_config
from surgsynth.runtime.device import Precision
from surgsynth.utils.filesystem import PathLike

ConfigSource = PathLike | Mapping[str, Any] | None
"""A TOML, YAML or JSON file, or a mapping."""

_TRAIN_PARAMETERS = ("size", "minutes", "steps", "seed", "device", "method", "condition")


class MethodConfig(BaseModel):
    """Settings of the training loop. Each method's subclass adds its hyperparameters.

    A field with `exclude=True` is not stored with the run, so it may change on resume.

    Attributes:
        presets: Named groups of values that the `preset` key selects. The preset named "cpu" is
            the default without CUDA.
        precision: The floating-point type of the forward pass.
        checkpoint_seconds: Interval between checkpoints.
        reviews: Number of validations in a run.
        compile: Whether a method may use `torch.compile` on CUDA.
        cuda_graphs: Whether phases with static inputs are replayed as CUDA graphs.
        tensorboard: Whether to write TensorBoard event files.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True
    )

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    precision: Precision = Field("auto", exclude=True)
    checkpoint_seconds: float = Field(15, ge=0, exclude=True)
    reviews: int = Field(10, ge=1, le=1000, exclude=True)
    compile: bool = Field(True, exclude=True)
    cuda_graphs: bool = Field(True, exclude=True)
    tensorboard: bool = Field(True, exclude=True)

    @classmethod
    def read(cls, source: ConfigSource, defaults: Mapping[str, Any] | None = None) -> Self:
        """Parse `source`. Keys that it omits come from `defaults`, then from the class."""
        source_name = "`config`" if isinstance(source, Mapping | None) else str(source)
        overrides = read_config(source or {})
        if cls.presets and "preset" in overrides:
            preset = cls._get_preset(str(overrides.pop("preset")), source_name)
            overrides = {**preset, **overrides}
        for key in overrides:
            if key not in cls.model_fields:
                hint = cls._suggest_key(key)
                raise ParameterError(f"{source_name}: unknown setting {key!r}. {hint}")
        try:
            return cls.model_validate({**(defaults or {}), **overrides})
        except ValidationError as error:
            raise ParameterError(f"{source_name}: {format_error(error)}.") from error

    @classmethod
    def _get_preset(cls, name: str, source_name: str) -> Mapping[str, Any]:
        preset = cls.presets.get(name.lower().replace("_", "-"))
        if preset is None:
            raise ParameterError(
                f"{source_name}: unknown preset {name!r}. "
                f"The presets are: {format_items(cls.presets)}."
            )
        return preset

    @classmethod
    def _suggest_key(cls, key: str) -> str:
        if key in _TRAIN_PARAMETERS:
            return f"Pass it as `{key}`, not in the config."
        if matches := difflib.get_close_matches(key, cls.model_fields, n=1):
            return f"Did you mean {matches[0]!r}?"
        return f"The settings are: {', '.join(cls.model_fields)}."
