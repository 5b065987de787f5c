"""The ONNX graph of an image generator."""

import torch
from torch import Tensor
from torch.export import Dim

from surgsynth.models.onnx import OUTPUT_ENCODING, FunctionModule, OnnxGraph
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.box_layouts import PADDING_CLASS, layouts_to_tensor
from surgsynth.synthesis.model import ImageGenerator
from surgsynth.utils.filesystem import PathLike


def build_generator_graph(run: PathLike, runtime: Runtime) -> OnnxGraph:
    network = ImageGenerator(run, runtime).network
    classes = list(network.spec.classes)
    box_classes = network.spec.box_classes
    max_boxes = int((network.layouts[..., 0] != PADDING_CLASS).sum(1).max()) if box_classes else 0
    input_descriptions = {"noise": "standard normal values."}
    if classes:
        input_descriptions["classes"] = f"each frame's zero-based index into {classes}."
    if box_classes:
        input_descriptions["boxes"] = (
            f"for each box, its index into {box_classes}, then x1, y1, x2 and y2 as fractions of "
            f"the frame. Pad unused rows with {PADDING_CLASS}, 0, 0, 1, 1."
        )

    def create_example(seeds: range) -> dict[str, Tensor]:
        layouts = list(map(network.sample_layout, seeds))
        inputs = {
            "noise": network.sample_noise(seeds),
            "classes": torch.tensor(list(map(network.sample_class, seeds))),
            "boxes": layouts_to_tensor(layouts, box_classes, max_boxes),
        }
        return {name: inputs[name] for name in input_descriptions}

    def forward(noise: Tensor, *conditions: Tensor) -> Tensor:
        count = noise.size(0)
        return network(
            noise,
            conditions[0] if classes else noise.new_zeros(count, dtype=torch.long),
            conditions[-1] if box_classes else noise.new_zeros(count, 0, 5),
        )

    metadata = {
        "preprocessing": " ".join(f"{name}: {text}" for name, text in input_descriptions.items()),
        "postprocessing": f"frames: {OUTPUT_ENCODING} They are synthetic. This graph does not "
        "withhold near copies of training frames: find those with surgsynth evaluate images.",
    }
    examples = list(map(create_example, [range(2), range(2, 5), range(5, 6)]))
    return OnnxGraph(
        FunctionModule(network, forward), examples, {0: Dim("n")}, ["frames"], metadata
    )
