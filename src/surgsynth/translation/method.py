"""The base class of translation methods."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import torch
from torch.nn import functional as F

from surgsynth.core.size import DEFAULT_SIZE
from surgsynth.data.transforms import tensor_to_images
from surgsynth.io.images import make_image_grid
from surgsynth.metrics.structure import compute_structure_correlation
from surgsynth.models.config import MethodConfig
from surgsynth.models.spec import ModelSpec
from surgsynth.runtime.device import Runtime
from surgsynth.training.method import Method, ValidationResult
from surgsynth.translation.data import DomainPair
from surgsynth.translation.network import Edit, TranslatorNetwork

PREVIEW_COUNT = 6


class TranslationMethod[Network: TranslatorNetwork, Config: MethodConfig](Method[Network]):
    """A method for unpaired translation. A subclass sets `network`, its modules and its phases.

    Attributes:
        default_size: The longer side of the training size, unless the source is smaller.
        margin: The size of the cached frames, as a multiple of `spec.size`.
        config: The method's hyperparameters.
        stages: The source and target domain of each stage: the mono stage, if it has separate
            data, and then the main stage.
        runtime: The device, precision and process group.
    """

    default_size: ClassVar[int] = DEFAULT_SIZE
    margin: ClassVar[float] = 1

    def __init__(
        self, spec: ModelSpec, config: Config, stages: Sequence[DomainPair], runtime: Runtime
    ) -> None:
        self.config = config
        self.stages = stages
        self.runtime = runtime

    @classmethod
    def get_default_steps(
        cls, spec: ModelSpec, config: Any, epoch_lengths: Iterable[int]
    ) -> int | None:
        """Return the default budget in steps, or None for the default budget in minutes.

        Args:
            spec: The model to train.
            config: The method's hyperparameters.
            epoch_lengths: The frame count of each stage's larger domain. It is lazy, because
                counting the frames of a video decodes it.
        """
        return None

    @classmethod
    def needs_trimaps(cls, config: Any) -> bool:
        """Return whether each source `Domain` must have `trimaps`."""
        return False

    def validate(self, ema_network: Network) -> ValidationResult:
        """Preview source frames. Unpaired data gives no score, so the latest model is the best."""
        images = next(self.stages[-1].source.iter_batches(self.runtime.device, PREVIEW_COUNT))
        size = ema_network.training_size
        images = F.interpolate(images, size[::-1], mode="bilinear", antialias=True)
        edits = [
            ema_network.predict_edit(image, ema_network.mean_style) for image in images.split(1)
        ]
        translated = torch.cat(list(map(Edit.apply, edits, images.split(1)))).float()
        structure = float(compute_structure_correlation(translated.clamp(-1, 1), images).mean())
        tiles = tensor_to_images(images) + tensor_to_images(translated)
        if mattes := [edit.matte for edit in edits if edit.matte is not None]:
            tiles += tensor_to_images(2 * torch.cat(mattes).expand_as(images) - 1)
        preview = make_image_grid(tiles, column_count=len(images))
        return ValidationResult(preview, metrics={"structure": structure})
