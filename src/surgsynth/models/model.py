"""Reading and writing model files, and the base class of loaded models."""

from pathlib import Path
from typing import ClassVar, cast

from pydantic import ValidationError
from torch import Tensor, nn

from surgsynth.errors import ParameterError, StoredFileError, format_error
from surgsynth.models.migrations import add_missing_settings
from surgsynth.models.registry import get_methods
from surgsynth.models.run_directory import RunDirectory
from surgsynth.models.serialization import (
    build_damage_error,
    describe_mismatch,
    load_header,
    load_safetensors,
    save_safetensors,
)
from surgsynth.models.spec import ModelHeader, ModelSpec
from surgsynth.runtime.device import Runtime
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)


class Model[Network: nn.Module]:
    """A trained model, loaded for inference.

    Attributes:
        path: The run directory or model file that it was loaded from.
        header: Its stored metadata.
        network: The PyTorch module, in evaluation mode.
        runtime: Its device and precision.
    """

    task: ClassVar[str]

    def __init__(self, path: PathLike, runtime: Runtime) -> None:
        self.path = Path(path)
        self.runtime = runtime
        weights, self.header = read_model(path, self.task)
        with runtime.fork_rng():
            network = _build_network(self.spec, path)
        if mismatch := describe_mismatch(weights, network.state_dict()):
            raise build_damage_error(path, f"its weights do not match its config; {mismatch}")
        network.load_state_dict(weights)
        self.network = cast(Network, runtime.move_to_device(network).eval().requires_grad_(False))
        for warning in self.header.get_warnings():
            logger.warning("%s: %s", path, warning)

    @property
    def spec(self) -> ModelSpec:
        """The method, size, classes and config that it was trained with."""
        return self.header.spec

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(method={self.spec.method!r}, size='{self.spec.size}', "
            f"step={self.header.step}, device='{self.runtime.device}')"
        )


def write_model(path: Path, network: nn.Module, header: ModelHeader) -> None:
    """Save the state dict of `network` as a model file."""
    save_safetensors(path, network.state_dict(), header)


def read_model(path: PathLike, task: str) -> tuple[dict[str, Tensor], ModelHeader]:
    """Read the weights and header from a run directory or a model file."""
    weights, header = load_safetensors(_find_model_file(path), ModelHeader)
    if header.spec.task != task:
        raise ParameterError(f"{path} is a {header.spec.task} model, not a {task} model.")
    return weights, header


def read_model_header(path: PathLike) -> ModelHeader:
    """Read only the header. Raise if this process has no method that can load the model."""
    header = load_header(_find_model_file(path), ModelHeader)
    _check_method_registered(header.spec, path)
    return header


def _find_model_file(path: PathLike) -> Path:
    run = RunDirectory(path)
    model_path = run.best_model_path if run.path.is_dir() else run.path
    if not model_path.is_file():
        hint = "Give a run directory or a model file."
        if run.record_path.is_file():
            hint = "Repeat its train command to resume it."
        raise StoredFileError(f"There is no trained model at {model_path}. {hint}")
    return model_path


def _check_method_registered(spec: ModelSpec, path: PathLike) -> None:
    if spec.method not in get_methods(spec.task):
        raise StoredFileError(
            f"{path} needs the {spec.task} method {spec.method!r}, which is not registered. "
            "Upgrade surgsynth, or call register_method before loading it."
        )


def _build_network(spec: ModelSpec, path: PathLike) -> nn.Module:
    _check_method_registered(spec, path)
    method = get_methods(spec.task)[spec.method]
    settings = add_missing_settings(spec.task, spec.method, spec.config)
    try:  # no digest covers the header, so damage to it shows as an invalid config
        config = method.config_class.model_validate(settings)
    except ValidationError as error:
        raise build_damage_error(path, format_error(error)) from error
    return method.network_class(spec, config)
