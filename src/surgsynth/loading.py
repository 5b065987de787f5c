"""`load_model`: one entry point for the models of all tasks."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from surgsynth.models.model import read_model_header
from surgsynth.runtime.device import Precision, Runtime
from surgsynth.utils.filesystem import PathLike

if TYPE_CHECKING:
    from surgsynth.detection.model import Detector
    from surgsynth.synthesis.model import ImageGenerator
    from surgsynth.translation.model import Translator

_MODEL_CLASSES = {
    "synthesis": "surgsynth.synthesis.model:ImageGenerator",
    "detection": "surgsynth.detection.model:Detector",
    "translation": "surgsynth.translation.model:Translator",
}


def load_model(
    path: PathLike, device: str = "auto", precision: Precision = "auto"
) -> "ImageGenerator | Detector | Translator":
    """Load a trained model for inference.

    Args:
        path: A run directory, whose best model is loaded, or a model file.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        precision: "float32", "bfloat16", or "auto" for bfloat16 where the hardware supports it.

    Returns:
        An `ImageGenerator`, `Detector` or `Translator`, according to the model's task.

    Raises:
        StoredFileError: There is no model at `path`, it is damaged, or its method is unknown.
    """
    runtime = Runtime.create(device, precision)
    return resolve_name(_MODEL_CLASSES[read_model_header(path).spec.task])(path, runtime)
