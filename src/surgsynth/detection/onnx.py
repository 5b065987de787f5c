"""The ONNX graph of a detector."""

from torch.export import Dim

from surgsynth.detection.letterbox import PADDING_VALUE
from surgsynth.detection.model import Detector
from surgsynth.detection.network import DEFAULT_CONFIDENCE
from surgsynth.models.onnx import INPUT_ENCODING, OnnxGraph, render_example_images
from surgsynth.runtime.device import Runtime
from surgsynth.utils.filesystem import PathLike


def build_detector_graph(run: PathLike, runtime: Runtime) -> OnnxGraph:
    detector = Detector(run, runtime)
    network = detector.network
    size = detector.spec.size
    postprocessing = [
        "corners: each candidate's x1, y1, x2 and y2, in pixels of the input. confidences: its "
        f"score for each of {detector.class_names}. Apply per-class non-maximum suppression at an "
        f"IoU over {network.nms_iou_threshold}, and keep scores from {DEFAULT_CONFIDENCE} up."
    ]
    if network.use_box_voting:
        postprocessing.append(
            "Replace each kept box with the score-weighted mean of itself and the boxes that it "
            "suppressed, excluding those with under a quarter of its score."
        )
    if class_names := detector.header.single_instance_classes:
        postprocessing.append(f"Keep only the most confident box of each class in {class_names}.")
    description = {
        "preprocessing": f"images: each frame letterboxed to {size}: scaled to fit, and centered "
        f"on gray of value {PADDING_VALUE}. {INPUT_ENCODING}.",
        "postprocessing": " ".join([*postprocessing, "Undo the letterboxing."]),
    }
    examples = [{"images": render_example_images(count, size)} for count in (2, 3, 1)]
    return OnnxGraph(network, examples, {0: Dim("n")}, ["corners", "confidences"], description)
