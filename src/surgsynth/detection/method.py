"""The base class of detection methods."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import cast

from torch import Tensor, nn
from torch.optim import Optimizer

from surgsynth.core.size import DEFAULT_SIZE
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.data import Batch, TrainingData
from surgsynth.detection.inference import iter_detections
from surgsynth.detection.network import AP_CONFIDENCE_THRESHOLD, DEFAULT_CONFIDENCE, DetectorNetwork
from surgsynth.errors import ParameterError, format_items
from surgsynth.io.images import make_image_grid
from surgsynth.metrics.average_precision import compute_average_precision
from surgsynth.models.registry import get_method
from surgsynth.models.spec import ModelSpec
from surgsynth.runtime.device import Runtime
from surgsynth.training.method import (
    Losses,
    Method,
    Phase,
    Step,
    ValidationResult,
    compute_warmup_stable_decay,
)
from surgsynth.utils.sequences import subsample_evenly

PREVIEW_COUNT = 12


class DetectionMethod[Network: DetectorNetwork, Config: DetectionConfig](Method[Network]):
    """Trains a `DetectorNetwork` in one phase, on augmented batches of real and synthetic frames.

    A subclass implements `create_optimizers` and `compute_losses`.

    Attributes:
        network: An instance of the registered `network_class`, on the device.
        config: An instance of the registered `config_class`.
        data: The real, synthetic and validation samples.
        runtime: The device and precision.
        default_size: The longer side of the input, unless the frames are smaller.
        max_validation_frames: The number of frames that a validation during training scores.
        steps_per_100_frames: The default steps, which grow with the square root of the frames.
        fixed_scene_step_ratio: The multiplier of the default steps if all frames show one scene.
    """

    default_size = DEFAULT_SIZE
    max_validation_frames = 256
    steps_per_100_frames = 3200
    fixed_scene_step_ratio = 1.0

    def __init__(
        self, spec: ModelSpec, config: Config, data: TrainingData, runtime: Runtime
    ) -> None:
        self.config = config
        self.data = data
        self.runtime = runtime
        network = get_method(spec.task, spec.method).network_class(spec, config)
        self.network = cast(Network, runtime.move_to_device(network))
        self.auxiliary_modules = nn.Module()
        optimizers = self.create_optimizers()
        self.phases = [
            Phase("detector", optimizers, self.compute_step_losses, lr_schedule=self.get_lr_scale)
        ]

    @classmethod
    def get_default_steps(cls, frame_count: int, config: DetectionConfig) -> int:
        """Return the steps of a run on `frame_count` real frames that was given no budget."""
        return round(cls.steps_per_100_frames * max(1, frame_count / 100) ** 0.5)

    @abstractmethod
    def create_optimizers(self) -> Sequence[Optimizer]:
        """Return the optimizers of `network`."""

    @abstractmethod
    def compute_losses(self, batch: Batch) -> Losses:
        """Run `network` on `batch`, and return the weighted scalar loss terms by name."""

    def adapt_pretrained(self, weights: dict[str, Tensor], source: ModelSpec) -> dict[str, Tensor]:
        """Match the output rows by class name. A new class keeps its random initialization."""
        network = self.network
        old_names = list(source.classes)
        new_names = network.class_names
        if old_names != new_names and not network.class_parameters:
            raise ParameterError(
                f"The model of `start_from` has the classes {format_items(old_names)}, and "
                f"{source.method} cannot be fine-tuned onto others."
            )
        weights = dict(weights)
        for key in network.class_parameters:
            old = weights[key].unflatten(0, (network.anchor_count, -1))
            new = network.state_dict()[key].cpu().clone().unflatten(0, (network.anchor_count, -1))
            if old.shape[2:] != new.shape[2:]:
                continue  # `PretrainedWeights` reports the mismatch
            offset = new.shape[1] - len(new_names)
            new[:, :offset] = old[:, :offset]
            for name in set(old_names).intersection(new_names):
                new[:, offset + new_names.index(name)] = old[:, offset + old_names.index(name)]
            weights[key] = new.flatten(0, 1)
        return weights

    def get_lr_scale(self, step: Step) -> float:
        """Return the learning rate multiplier. The default is a warmup-stable-decay schedule."""
        return compute_warmup_stable_decay(step)

    def get_ema_weight(self, step: Step) -> float:
        """Average over the last fifth of the steps, since late steps fit label noise."""
        return min(1.0, 5 / (step.index + 1))

    def validate(self, ema_network: Network) -> ValidationResult:
        """Compute mAP on validation frames. Without any, only preview training frames.

        The result has no score, so the last model is the best: on a small validation split,
        selection by mAP would follow noise.
        """
        samples = self.data.validation or self.data.real
        max_count = self.max_validation_frames if self.data.validation else PREVIEW_COUNT
        indices = subsample_evenly(range(len(samples)), max_count)
        images = (samples[index].image for index in indices)
        results = list(iter_detections(ema_network, self.runtime, images, AP_CONFIDENCE_THRESHOLD))
        previews = [
            detections.select(detections.scores >= DEFAULT_CONFIDENCE).plot()
            for detections in subsample_evenly(results, PREVIEW_COUNT)
        ]
        labels, ignored_boxes = zip(*map(samples.get_boxes, indices), strict=True)
        metrics = {}
        if self.data.validation and any(labels):
            predictions = [detections.to_normalized() for detections in results]
            mean = compute_average_precision(labels, predictions, ignored_boxes).mean
            metrics = {"mAP50": mean.ap50, "mAP50-95": mean.ap50_95}
        return ValidationResult(make_image_grid(previews), metrics=metrics)

    def compute_step_losses(self, step: Step) -> Losses:
        """Sample a batch, and return its `compute_losses`."""
        batch = self.data.sample_batch(self.config, step.progress, self.runtime.device)
        return self.compute_losses(batch)
