"""The base class of every synthesis method's saved network."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from surgsynth.core.types import Boxes
from surgsynth.models.spec import ModelSpec
from surgsynth.synthesis.box_layouts import (
    MAX_BOXES,
    jitter_boxes,
    layouts_to_tensor,
    tensor_to_layout,
)

STORED_LAYOUT_COUNT = 256


class Condition(NamedTuple):
    """The class index and the boxes that one frame is conditioned on."""

    class_id: int = 0
    layout: Boxes = ()


class GeneratorNetwork(nn.Module):
    """Maps noise, a class and boxes to a frame. A subclass sets `noise_shape` and has `forward`.

    Attributes:
        spec: The model's size and classes.
        noise_shape: The shape of one frame's noise input.
        layouts: With box conditioning, [256, 64, 5] layouts from the training set.
    """

    noise_shape: tuple[int, ...]
    layouts: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        if spec.box_classes:
            self.register_buffer("layouts", torch.zeros(STORED_LAYOUT_COUNT, MAX_BOXES, 5))

    def forward(
        self, noise: Tensor, classes: Tensor, boxes: Tensor, truncation: float = 1.0
    ) -> Tensor:
        """Generate a batch of frames.

        Args:
            noise: [n, *noise_shape] standard normal values.
            classes: [n] indices into `spec.classes`, or zeros without class conditioning.
            boxes: [n, boxes, 5]: an index into `spec.box_classes`, or -1 for padding, and then x1,
                y1, x2 and y2 in [0, 1].
            truncation: In [0, 2]. Below 1, it trades diversity for fidelity.

        Returns:
            [n, 3, height, width] RGB values in approximately [-1, 1].
        """
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return next(self.parameters()).device

    @property
    def batch_size(self) -> int:
        """The batch size of `generate_batches`."""
        pixel_count = self.spec.size.width * self.spec.size.height
        return 64 if self.device.type == "cuda" else min(16, max(2, 2**20 // pixel_count))

    def store_layouts(self, layouts: Sequence[Boxes]) -> None:
        """Store evenly spaced training layouts, for `sample_layout`."""
        count = STORED_LAYOUT_COUNT
        selected = [layouts[index * len(layouts) // count] for index in range(count)]
        self.layouts.copy_(layouts_to_tensor(selected, self.spec.box_classes, MAX_BOXES))

    def sample_class(self, seed: int) -> int:
        """Sample a class index with its frequency in the training set."""
        if not self.spec.classes:
            return 0
        counts = np.array(list(self.spec.classes.values()))
        return int(np.random.default_rng([seed, 1]).choice(len(counts), p=counts / counts.sum()))

    def sample_layout(self, seed: int) -> Boxes:
        """Sample a stored layout and jitter it. It is empty without box conditioning."""
        if not self.spec.box_classes:
            return ()
        rng = np.random.default_rng([seed, 2])
        rows = self.layouts[int(rng.integers(STORED_LAYOUT_COUNT))]
        return jitter_boxes(tensor_to_layout(rows, self.spec.box_classes), rng)

    def sample_noise(self, seeds: Sequence[int]) -> Tensor:
        """Return [len(seeds), *noise_shape] standard normal values, on the CPU."""
        rngs = map(np.random.default_rng, seeds)
        values = [rng.standard_normal(self.noise_shape, np.float32) for rng in rngs]
        return torch.from_numpy(np.stack(values))

    def generate_batches(
        self, seeds: Sequence[int], conditions: Sequence[Condition], truncation: float = 1.0
    ) -> Iterator[Tensor]:
        """Yield batches of frames. Each frame depends only on its seed and its condition."""
        device = self.device
        batch_size = self.batch_size
        for start in range(0, len(seeds), batch_size):
            count = min(batch_size, len(seeds) - start)
            # Rounding depends on the batch size, so the last batch is padded.
            indices = [*range(start, start + count), *[start] * (batch_size - count)]
            noise = self.sample_noise([seeds[index] for index in indices])
            class_ids, layouts = zip(*(conditions[index] for index in indices), strict=True)
            classes = torch.tensor(class_ids, device=device)
            boxes = layouts_to_tensor(layouts, self.spec.box_classes)
            yield self(noise.to(device), classes, boxes.to(device), truncation)[:count]
