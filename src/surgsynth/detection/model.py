"""A trained detector, loaded for inference."""

from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral, Real
from typing import overload

import numpy as np

from surgsynth.detection.detections import Detections
from surgsynth.detection.inference import iter_detections
from surgsynth.detection.network import DEFAULT_CONFIDENCE, DetectorNetwork
from surgsynth.errors import ParameterError
from surgsynth.io.image_input import ImageInput, load_image_input
from surgsynth.models.model import Model
from surgsynth.nn.backbones import fold_batch_norms
from surgsynth.runtime.device import Runtime
from surgsynth.utils.filesystem import PathLike


class Detector(Model[DetectorNetwork]):
    """A trained object detector. `load_model` returns one for a detection run.

    Example:
        >>> detections = load_model("runs/detector").predict("frame.png")
        >>> detections.boxes_xyxy, detections.scores, detections.class_names
    """

    task = "detection"

    def __init__(self, path: PathLike, runtime: Runtime) -> None:
        super().__init__(path, runtime)
        fold_batch_norms(self.network)
        runtime.move_to_device(self.network)  # folding resets the memory format

    @property
    def class_names(self) -> list[str]:
        """The name of each class id."""
        return list(self.spec.classes)

    @overload
    def predict(
        self,
        image: ImageInput,
        confidence: float = ...,
        iou: float | None = ...,
        max_per_class: int | None = ...,
    ) -> Detections: ...

    @overload
    def predict(
        self,
        image: list[ImageInput] | tuple[ImageInput, ...],
        confidence: float = ...,
        iou: float | None = ...,
        max_per_class: int | None = ...,
    ) -> list[Detections]: ...

    def predict(
        self,
        image: ImageInput | Sequence[ImageInput],
        confidence: float = DEFAULT_CONFIDENCE,
        iou: float | None = None,
        max_per_class: int | None = None,
    ) -> Detections | list[Detections]:
        """Detect objects in an image of any size, or in each image of a list.

        Args:
            image: An RGB `uint8` array of shape [height, width, 3], a PIL image or the path of an
                image file; or a list of those.
            confidence: The minimum score, in [0, 1].
            iou: The IoU threshold for per-class non-maximum suppression, in [0, 1]. The default
                is the method's.
            max_per_class: The maximum number of boxes of each class, or 0 for no limit. By
                default, only classes with at most one box in every training frame are limited,
                to one.

        Returns:
            The detections, with boxes in pixels of `image`. For a list, a list of them.

        Raises:
            ParameterError: An array has the wrong shape or dtype, or a threshold is out of range.
            DataError: An image file is missing or unreadable.
        """
        check_thresholds(confidence, iou, max_per_class)
        if isinstance(image, list | tuple):
            images = (load_image_input(item, f"image[{index}]") for index, item in enumerate(image))
            return list(self.predict_stream(images, confidence, iou, max_per_class))
        array = load_image_input(image)
        [detections] = iter_detections(self.network, self.runtime, [array], confidence, iou)
        return self.limit_per_class(detections, max_per_class)

    def predict_stream(
        self,
        images: Iterable[ImageInput],
        confidence: float = DEFAULT_CONFIDENCE,
        iou: float | None = None,
        max_per_class: int | None = None,
    ) -> Iterator[Detections]:
        """Lazily `predict` on each of `images`, holding one batch in memory at a time.

        Args:
            images: Any iterable of images, such as the frames of a long video. Each array must
                stay unmodified until its detections are yielded.
            confidence: As for `predict`.
            iou: As for `predict`.
            max_per_class: As for `predict`.

        Returns:
            An iterator over the detections of each image, in order.
        """
        check_thresholds(confidence, iou, max_per_class)
        arrays = map(load_image_input, images)
        stream = iter_detections(self.network, self.runtime, arrays, confidence, iou)
        return (self.limit_per_class(detections, max_per_class) for detections in stream)

    def limit_per_class(
        self, detections: Detections, max_per_class: int | None = None
    ) -> Detections:
        """Return the highest-scoring `detections` of each class, as `predict` limits them."""
        limited_names = self.header.single_instance_classes
        if max_per_class is not None:
            limited_names = self.class_names if max_per_class else []
        keep = np.ones(len(detections), bool)
        for class_id, class_name in enumerate(self.class_names):
            if class_name in limited_names:
                keep[np.flatnonzero(detections.class_ids == class_id)[max_per_class or 1 :]] = False
        return detections.select(keep)


def check_thresholds(confidence: float, iou: float | None, max_per_class: int | None) -> None:
    """Raise `ParameterError` unless these arguments of `Detector.predict` are valid."""
    for name, value in (("confidence", confidence), ("iou", 0 if iou is None else iou)):
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise ParameterError(f"`{name}` must be from 0 to 1, not {value!r}.")
    is_count = isinstance(max_per_class, Integral) and max_per_class >= 0
    if max_per_class is not None and not is_count:
        raise ParameterError(
            f"`max_per_class` must be 0 (no limit) or a positive integer, not {max_per_class!r}."
        )
