"""`Detections`: what a detector predicts for one image."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from surgsynth.core.geometry import get_image_size
from surgsynth.core.types import Box, Detection, ImageArray
from surgsynth.errors import ResourceError
from surgsynth.io.png import encode_png
from surgsynth.reports.visualization import draw_detections


@dataclass(frozen=True, eq=False)
class Detections:
    """The detections in one image, in order of decreasing score. `len()` counts them.

    Attributes:
        boxes_xyxy: `float32` [n, 4]: x1, y1, x2, y2 in pixels of `image`, clipped to it.
        scores: `float32` [n]: confidences in [0, 1].
        class_ids: `int64` [n]: indices into `model_class_names`.
        image: The input, as an RGB `uint8` array of shape [height, width, 3].
        model_class_names: All classes of the detector.
    """

    boxes_xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    image: ImageArray = field(repr=False)
    model_class_names: list[str]

    @property
    def class_names(self) -> list[str]:
        """The class name of each detection."""
        return [self.model_class_names[class_id] for class_id in self.class_ids]

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, mask: NDArray[np.bool_]) -> Self:
        """Return the detections for which the boolean array `mask`, of shape [n], is true."""
        return replace(
            self,
            boxes_xyxy=self.boxes_xyxy[mask],
            scores=self.scores[mask],
            class_ids=self.class_ids[mask],
        )

    def plot(self) -> ImageArray:
        """Return a copy of `image` with each box, class name and score drawn on it."""
        return draw_detections(self.image, self.to_normalized(), self.model_class_names)

    def to_normalized(self) -> list[Detection]:
        """Return (box, confidence) pairs, with coordinates as fractions of the image size."""
        boxes = self.boxes_xyxy / (2 * get_image_size(self.image))
        rows = zip(self.class_names, boxes.tolist(), self.scores.tolist(), strict=True)
        return [Detection(Box(class_name, *box), score) for class_name, box, score in rows]

    def to_supervision(self) -> Any:
        """Return a `supervision.Detections`, with the class names in `data["class_name"]`.

        Raises:
            ResourceError: The optional package supervision is not installed.
        """
        try:
            import supervision
        except ImportError as error:
            raise ResourceError(
                "to_supervision needs the package supervision. Run: pip install supervision"
            ) from error
        return supervision.Detections(
            xyxy=self.boxes_xyxy.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            data={"class_name": np.array(self.class_names, str)},
        )

    def _repr_png_(self) -> bytes:
        return encode_png(self.plot())
