"""The arguments that all `train_*` functions share, validated and resolved."""

import time
from dataclasses import dataclass
from typing import Any, Self

from surgsynth.core.size import Size
from surgsynth.models.config import ConfigSource, MethodConfig
from surgsynth.models.migrations import add_missing_settings
from surgsynth.models.registry import MethodSpec
from surgsynth.models.run_directory import RunDirectory, RunRecord
from surgsynth.models.spec import ModelHeader, ModelSpec
from surgsynth.runtime.device import Runtime
from surgsynth.training.budget import Budget
from surgsynth.training.fine_tuning import PretrainedWeights
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger
from surgsynth.utils.seeds import check_seed

logger = get_logger(__name__)


@dataclass(frozen=True)
class TrainingJob:
    method: MethodSpec
    run: RunDirectory
    config: MethodConfig
    budget: Budget
    runtime: Runtime
    seed: int
    start_time: float
    """The `time.monotonic()` value from which `budget.minutes` counts."""
    pretrained: PretrainedWeights | None

    @classmethod
    def create(
        cls,
        method: MethodSpec,
        out: PathLike,
        *,
        minutes: float | None = None,
        steps: int | None = None,
        seed: int = 0,
        device: str = "auto",
        config: ConfigSource = None,
        start_from: PathLike | None = None,
        started: float | None = None,
    ) -> Self:
        start_time = time.monotonic() if started is None else started
        budget = Budget(minutes, steps)
        check_seed(seed)
        run = RunDirectory(out)
        pretrained = None if start_from is None else PretrainedWeights.read(start_from, method)

        stored = run.read_record()
        inherited = pretrained.header.spec.config if pretrained else {}
        if stored and (stored.spec.task, stored.spec.method) == (method.task, method.name):
            inherited = add_missing_settings(method.task, method.name, stored.spec.config)
        method_config = _read_config(method.config_class, config, inherited, device)
        runtime = Runtime.create_distributed(device, method_config.precision)
        return cls(method, run, method_config, budget, runtime, seed, start_time, pretrained)

    def create_spec(self, size: Size, **fields: Any) -> ModelSpec:
        """Return the spec of the model to train. `fields` are those that depend on the data."""
        return ModelSpec(
            task=self.method.task,
            method=self.method.name,
            size=size,
            seed=self.seed,
            parent=self.pretrained.header.digest if self.pretrained else None,
            config=self.config.model_dump(),
            **fields,
        )

    def create_header(self, record: RunRecord, step: int, metrics: dict[str, float]) -> ModelHeader:
        return ModelHeader(
            spec=record.spec,
            step=step,
            metrics=metrics,
            training_digests=record.data.get("training", []),
            text_masked=record.text_masked,
            single_instance_classes=record.single_instance_classes,
            parent_steps=self.pretrained.header.total_steps if self.pretrained else None,
        )


def _read_config(
    config_class: type[MethodConfig], source: ConfigSource, inherited: dict[str, Any], device: str
) -> MethodConfig:
    cpu_preset = config_class.presets.get("cpu")
    if inherited or not cpu_preset or Runtime.create(device).device.type == "cuda":
        return config_class.read(source, inherited)
    config = config_class.read(source, cpu_preset)
    if config != config_class.read(source):
        logger.info(
            'Using the cpu preset. For the published one, set preset = "paper" in `config`.'
        )
    return config
