"""ONNX export. The file is written only if ONNX Runtime reproduces PyTorch's outputs."""

import logging
import os
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from surgsynth.detection.onnx import build_detector_graph
from surgsynth.errors import ParameterError, ResourceError
from surgsynth.models.model import read_model_header
from surgsynth.models.onnx import OnnxGraph
from surgsynth.reports.result import Result
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.onnx import build_generator_graph
from surgsynth.translation.onnx import build_translator_graph
from surgsynth.utils.filesystem import PathLike, create_file

OPSET = 20
MAX_RELATIVE_ERROR = 2e-3
"""For an image in [-1, 1], this is a quarter of one 8-bit intensity step."""
GRAPH_BUILDERS = {
    "synthesis": build_generator_graph,
    "translation": build_translator_graph,
    "detection": build_detector_graph,
}


@dataclass(frozen=True)
class ExportResult(Result):
    """The result of `export`.

    Attributes:
        out: The ONNX file.
        inputs: The shape of each input. A dynamic axis is a string.
        outputs: The shape of each output.
        error: The largest absolute difference between ONNX Runtime and PyTorch, divided by the
            output's largest magnitude if that exceeds 1.
        metadata: The file's metadata, which includes "preprocessing" and "postprocessing".
    """

    out: Path
    inputs: dict[str, list[int | str]]
    outputs: dict[str, list[int | str]]
    error: float
    metadata: dict[str, str]

    def get_summary_parts(self) -> list[str]:
        """Return the verification error, the shapes, and the steps around the network."""
        return [
            f"Wrote {self.out}. ONNX Runtime agrees with PyTorch to {self.error:.0e}.",
            ", ".join(f"{name} {shape}" for name, shape in (self.inputs | self.outputs).items()),
            self.metadata["preprocessing"],
            self.metadata["postprocessing"],
        ]


def export(run: PathLike, out: PathLike) -> ExportResult:
    """Export a generator, translator or detector as one float32 ONNX file.

    Args:
        run: A run directory or a model file.
        out: A new file, whose name ends in ".onnx".

    Returns:
        The graph's shapes and metadata, and its error against PyTorch.

    Raises:
        ResourceError: The onnx extra is not installed, or ONNX Runtime's output differs.
    """
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise ResourceError("Export needs the onnx extra. Run: pip install onnxscript onnxruntime")
    path = Path(out)
    if path.suffix.lower() != ".onnx":
        raise ParameterError(f"`out` must end in .onnx, and {path} does not.")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime sends telemetry on import
    header = read_model_header(run)
    graph = GRAPH_BUILDERS[header.spec.task](run, Runtime.create("cpu", "float32"))
    metadata = {"format": "surgsynth-onnx", "version": "1", "model": header.digest}
    metadata |= {"family": header.spec.task, "method": header.spec.method, **graph.description}

    with create_file(path) as staging_path, torch.no_grad():
        # Run eagerly first, so that tracing does not fill the layers' caches with fake tensors.
        expected = [graph.network(*example.values()) for example in graph.examples]
        content = _serialize_graph(graph, metadata)
        staging_path.write_bytes(content)
        session = _create_session(content)
        cases = zip(graph.examples, expected, strict=True)
        error = max(_compute_error(session, example, outputs) for example, outputs in cases)
        if error > MAX_RELATIVE_ERROR:
            raise ResourceError(
                f"ONNX Runtime differs from PyTorch by {error:.1e}, over the limit of "
                f"{MAX_RELATIVE_ERROR:.0e}, so nothing was written. "
                "Upgrade torch, onnxscript and onnxruntime, and try again."
            )
    input_shapes = {node.name: node.shape for node in session.get_inputs()}
    output_shapes = {node.name: node.shape for node in session.get_outputs()}
    return ExportResult(path, input_shapes, output_shapes, error, metadata)


def _serialize_graph(graph: OnnxGraph, metadata: dict[str, str]) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    inputs = tuple(graph.examples[0].values())
    shapes = torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = graph.dynamic_axes
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.network.eval(),
            inputs,
            input_names=list(graph.examples[0]),
            output_names=graph.outputs,
            dynamic_shapes=shapes.dynamic_shapes(graph.network, inputs),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces would leak local paths
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()


def _create_session(content: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Windows has a separate telemetry channel
    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def _compute_error(session: Any, inputs: dict[str, torch.Tensor], expected: Any) -> float:
    """Return the largest relative error over all outputs. NaN counts as infinite error."""
    outputs = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    targets = expected if isinstance(expected, tuple) else [expected]
    errors = []
    for output, target in zip(outputs, targets, strict=True):
        differences = np.nan_to_num(np.abs(output - target.numpy()), nan=np.inf)
        errors.append(float(differences.max()) / max(1, float(target.abs().max())))
    return max(errors)
