"""The description of an exportable network, which each task builds for its models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from surgsynth.core.geometry import resize_image
from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import Scene
from surgsynth.data.transforms import images_to_tensor

INPUT_ENCODING = "RGB, as intensity / 127.5 - 1"
OUTPUT_ENCODING = "RGB intensities are (value + 1) * 127.5, rounded and clamped to [0, 255]."


class OnnxGraph(NamedTuple):
    network: nn.Module
    examples: list[dict[str, Tensor]]
    """Inputs by name. The first example is traced, and all are used for verification."""
    dynamic_axes: dict[int, Any]
    """The dynamic axes, which are the same for every input."""
    outputs: list[str]
    description: dict[str, str]
    """The "preprocessing" and "postprocessing" entries of the file's metadata."""


class FunctionModule(nn.Module):
    """Exports `function`. Registering `network` makes its weights part of the graph."""

    def __init__(self, network: nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model = network
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def render_example_images(count: int, size: Size) -> Tensor:
    """Return [count, 3, height, width] images of the procedural scene, in [-1, 1]."""
    images = (
        resize_image(Scene(seed, Size(128, 96)).render_frame(2).left, size) for seed in range(count)
    )
    batch = torch.stack(list(map(torch.from_numpy, images)))
    return images_to_tensor(batch, torch.device("cpu")).contiguous()
