"""Initializing a method from an earlier run."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn

from surgsynth.errors import ParameterError, format_items
from surgsynth.models.model import read_model
from surgsynth.models.registry import MethodSpec
from surgsynth.models.run_directory import RunDirectory
from surgsynth.models.serialization import describe_mismatch, load_safetensors
from surgsynth.models.spec import ModelHeader, ModelSpec
from surgsynth.training.checkpoint import TrainingProgress, build_checkpoint_error
from surgsynth.training.method import Method
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

_AUXILIARY_PREFIX = "auxiliary_modules."


@dataclass(frozen=True)
class PretrainedWeights:
    run: RunDirectory
    weights: dict[str, Tensor]
    header: ModelHeader

    @classmethod
    def read(cls, path: PathLike, method: MethodSpec) -> Self:
        weights, header = read_model(path, method.task)
        if header.spec.method != method.name:
            raise ParameterError(
                f"{path} was trained with `method={header.spec.method!r}`, not {method.name}. "
                "Fine-tune it with the same method."
            )
        return cls(RunDirectory(path), weights, header)

    def load_into(self, method: Method[Any], spec: ModelSpec) -> None:
        """Load the network's weights, and the auxiliary modules' if there is a checkpoint."""
        weights = method.adapt_pretrained(self.weights, self.header.spec)
        matching = _select_matching_shapes(weights, method.network)
        missing = (name for name, _ in method.network.named_parameters() if name not in matching)
        if not all(name.startswith(method.optional_parameter_prefixes) for name in missing):
            raise ParameterError(
                f"The network of {self.run.path} has another shape than `size` and `config` "
                "request. Omit the values that change its shape."
            )
        method.network.load_state_dict(matching, strict=False)
        if self.run.checkpoint_path.is_file():
            self._load_auxiliary_modules(method.auxiliary_modules, spec)

    def _load_auxiliary_modules(self, modules: nn.Module, spec: ModelSpec) -> None:
        checkpoint, _ = load_safetensors(self.run.checkpoint_path, TrainingProgress)
        stored = {
            name.removeprefix(_AUXILIARY_PREFIX): tensor
            for name, tensor in checkpoint.items()
            if name.startswith(_AUXILIARY_PREFIX)
        }
        expected = modules.state_dict()
        # Shapes may change with the size, classes or config. Names change only with conditioning.
        is_same_conditioning = bool(spec.classes) == bool(self.header.spec.classes)
        if is_same_conditioning and stored.keys() != expected.keys():
            mismatch = describe_mismatch(stored, expected)
            raise build_checkpoint_error(self.run.checkpoint_path, mismatch)
        matching = _select_matching_shapes(stored, modules)
        modules.load_state_dict(expected | matching)
        if reset_names := [name for name in expected if name not in matching]:
            logger.info(
                f"Not loaded from {self.run.path}, since the size, classes or config differ: "
                f"{format_items(reset_names, max_count=3)}."
            )


def _select_matching_shapes(tensors: dict[str, Tensor], module: nn.Module) -> dict[str, Tensor]:
    return {
        name: tensors[name]
        for name, expected in module.state_dict().items()
        if name in tensors and tensors[name].shape == expected.shape
    }
