"""The training data that a synthesis method receives."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from surgsynth.core.types import Boxes
from surgsynth.data.tensor_cache import TensorCache


@dataclass(frozen=True)
class TrainingData:
    """Frames at the model's size, and their conditions.

    Attributes:
        frames: Training frames, as RGB `uint8` of shape [n, height, width, 3].
        classes: [n] indices into `spec.classes`. All zero without class conditioning.
        layouts: Each frame's boxes, in fractions of its size. All empty without box conditioning.
        validation: Validation frames, in the same format as `frames`. It may be empty.
    """

    frames: TensorCache
    classes: Tensor
    layouts: Sequence[Boxes]
    validation: TensorCache
