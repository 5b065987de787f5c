"""The ONNX graph of a translator."""

from typing import Any

from torch.export import Dim

from surgsynth.core.size import Size
from surgsynth.models.onnx import (
    INPUT_ENCODING,
    OUTPUT_ENCODING,
    FunctionModule,
    OnnxGraph,
    render_example_images,
)
from surgsynth.runtime.device import Runtime
from surgsynth.translation.model import Translator
from surgsynth.utils.filesystem import PathLike

INPUT_NAME = "eyes"


def build_translator_graph(run: PathLike, runtime: Runtime) -> OnnxGraph:
    """Return the network in its mean style, with a dynamic height and width."""
    translator = Translator(run, runtime)
    network = translator.network
    size = translator.spec.size
    axes: dict[int, Any] = {
        2: network.stride * Dim("rows", min=2),
        3: network.stride * Dim("columns", min=2),
    }
    examples = [
        {INPUT_NAME: render_example_images(2, Size(96, 64))},
        {INPUT_NAME: render_example_images(2, network.round_size(size))},
    ]
    batch = "the left view and then the right. For mono, repeat the image and use the first output"
    if network.is_per_view:
        axes[0] = Dim("n")
        batch = "any number of images or views"
        examples.append({INPUT_NAME: render_example_images(1, Size(64, 96))})
    upsampling = "Upsample the output to the image's original size."
    if network.preserves_detail:
        upsampling = (
            "For the image's original size, clamp the output to [-1, 1], subtract the input, "
            "upsample that residual, and add it to the full-size image."
        )
    description = {
        "preprocessing": f"{INPUT_NAME}: {batch}. {INPUT_ENCODING}. Downsample the longer side to "
        f"about {max(size)}, with antialiasing, so that both sides are multiples of "
        f"{network.stride}.",
        "postprocessing": f"translated: synthetic, in the mean style. {upsampling} "
        f"{OUTPUT_ENCODING}",
    }
    module = FunctionModule(network, lambda eyes: network(eyes, network.mean_style))
    return OnnxGraph(module, examples, axes, ["translated"], description)
