"""Turn a lab's own surgical footage into synthetic data that it can trust.

Each command has a function here. Names are imported lazily, so that `--help` does not load PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surgsynth.curation.prepare import prepare as prepare
    from surgsynth.data.dataset import open_dataset as open_dataset
    from surgsynth.data.torch_dataset import FrameDataset as FrameDataset
    from surgsynth.demo_pipeline.command import demo as demo
    from surgsynth.detection.augment.command import augment as augment
    from surgsynth.detection.compare import compare as compare
    from surgsynth.detection.detect import detect as detect
    from surgsynth.detection.evaluate import evaluate_detection as evaluate_detection
    from surgsynth.detection.model import Detector as Detector
    from surgsynth.detection.train import train_detection as train_detection
    from surgsynth.errors import DataError as DataError
    from surgsynth.errors import Interrupted as Interrupted
    from surgsynth.errors import OutputError as OutputError
    from surgsynth.errors import ParameterError as ParameterError
    from surgsynth.errors import ResourceError as ResourceError
    from surgsynth.errors import StoredFileError as StoredFileError
    from surgsynth.errors import SurgsynthError as SurgsynthError
    from surgsynth.errors import TrainingError as TrainingError
    from surgsynth.labelling.command import label as label
    from surgsynth.loading import load_model as load_model
    from surgsynth.models.registry import MethodSpec as MethodSpec
    from surgsynth.models.registry import register_method as register_method
    from surgsynth.onnx_export import export as export
    from surgsynth.segmentation.command import segment as segment
    from surgsynth.study.create import create_study as create_study
    from surgsynth.study.import_answers import import_answers as import_answers
    from surgsynth.study.report import report_study as report_study
    from surgsynth.study.serve import serve_study as serve_study
    from surgsynth.synthesis.evaluate.command import evaluate_images as evaluate_images
    from surgsynth.synthesis.generate import generate as generate
    from surgsynth.synthesis.model import ImageGenerator as ImageGenerator
    from surgsynth.synthesis.train import train_synthesis as train_synthesis
    from surgsynth.tracking.command import track as track
    from surgsynth.translation.evaluate.command import evaluate_translation as evaluate_translation
    from surgsynth.translation.live.server import live as live
    from surgsynth.translation.model import Translator as Translator
    from surgsynth.translation.train import train_translation as train_translation
    from surgsynth.translation.translate import translate as translate

_MODULES = {
    "DataError": "errors",
    "Detector": "detection.model",
    "FrameDataset": "data.torch_dataset",
    "ImageGenerator": "synthesis.model",
    "Interrupted": "errors",
    "MethodSpec": "models.registry",
    "OutputError": "errors",
    "ParameterError": "errors",
    "ResourceError": "errors",
    "StoredFileError": "errors",
    "SurgsynthError": "errors",
    "TrainingError": "errors",
    "Translator": "translation.model",
    "augment": "detection.augment.command",
    "compare": "detection.compare",
    "create_study": "study.create",
    "demo": "demo_pipeline.command",
    "detect": "detection.detect",
    "evaluate_detection": "detection.evaluate",
    "evaluate_images": "synthesis.evaluate.command",
    "evaluate_translation": "translation.evaluate.command",
    "export": "onnx_export",
    "generate": "synthesis.generate",
    "import_answers": "study.import_answers",
    "label": "labelling.command",
    "live": "translation.live.server",
    "load_model": "loading",
    "open_dataset": "data.dataset",
    "prepare": "curation.prepare",
    "register_method": "models.registry",
    "report_study": "study.report",
    "segment": "segmentation.command",
    "serve_study": "study.serve",
    "track": "tracking.command",
    "train_detection": "detection.train",
    "train_synthesis": "synthesis.train",
    "train_translation": "translation.train",
    "translate": "translation.translate",
}

if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any name
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'surgsynth' has no attribute {name!r}")
        return getattr(import_module(f"surgsynth.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
