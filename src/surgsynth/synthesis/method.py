"""The base class of synthesis methods."""

from typing import ClassVar

from surgsynth.synthesis.network import GeneratorNetwork
from surgsynth.synthesis.validation import Validator
from surgsynth.training.method import Method, ValidationResult


class SynthesisMethod[Network: GeneratorNetwork](Method[Network]):
    """Trains a `GeneratorNetwork`. The `data` that it is constructed with is a `TrainingData`.

    Attributes:
        supports_box_conditioning: Whether it accepts `condition="boxes"`. If so, its
            `initialize_from_data` must call `network.store_layouts(data.layouts)`.
        validator: A subclass sets it in `build_caches`, or overrides `validate`.
    """

    supports_box_conditioning: ClassVar[bool] = False
    validator: Validator

    def validate(self, ema_network: Network) -> ValidationResult:
        """Measure the novelty, diversity and score of samples from `ema_network`."""
        return self.validator(ema_network)
