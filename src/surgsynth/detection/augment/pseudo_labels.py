"""Pseudo-labelling of further hosts, by the detectors that trained on the labelled frames."""

from collections.abc import Sequence
from dataclasses import replace

from surgsynth.core.types import Frame
from surgsynth.detection.evaluate import load_images
from surgsynth.detection.inference import iter_detections
from surgsynth.detection.network import DetectorNetwork
from surgsynth.runtime.device import Runtime

# A frame with a detection between these two confidences is ambiguous, and is not used.
MIN_AMBIGUOUS_CONFIDENCE = 0.3
MIN_LABEL_CONFIDENCE = 0.4


def predict_pseudo_labels(
    frames: Sequence[Frame], network: DetectorNetwork, runtime: Runtime
) -> list[Frame]:
    """Return the frames that have only confident detections, with those as their boxes."""
    stream = iter_detections(network, runtime, load_images(frames), MIN_AMBIGUOUS_CONFIDENCE)
    labelled_frames = []
    for frame, detections in zip(frames, stream, strict=True):
        # A frame without detections may show an instrument that the detectors miss.
        if detections and detections.scores.min() >= MIN_LABEL_CONFIDENCE:
            boxes = tuple(box for box, _ in detections.to_normalized())
            labelled_frames.append(replace(frame, boxes=boxes, model_labelled=True))
    return labelled_frames
