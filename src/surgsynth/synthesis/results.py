"""The results of `ImageGenerator.generate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, overload

import numpy as np
from numpy.typing import NDArray

from surgsynth.core.geometry import get_image_size
from surgsynth.core.types import Boxes, ImageArray, SyntheticOrigin
from surgsynth.io.image_writer import format_provenance
from surgsynth.io.images import make_image_grid
from surgsynth.io.png import encode_png
from surgsynth.reports.visualization import draw_labels

MAX_GRID_IMAGES = 64


@dataclass(frozen=True, eq=False, repr=False)
class GeneratedImage:
    """One synthetic frame. A notebook displays it with its boxes.

    Attributes:
        image: RGB `uint8` of shape [height, width, 3].
        origin: The model's digest, the seed, the truncation, and whether the copy check ran.
        category: Its class, or None without class conditioning.
        boxes: Its boxes in fractions of the frame, or None without box conditioning.
    """

    image: ImageArray
    origin: SyntheticOrigin
    category: str | None
    boxes: Boxes | None

    @property
    def seed(self) -> int:
        """The value to pass in `seeds` to generate this frame again."""
        return self.origin.seed

    @property
    def boxes_xyxy(self) -> NDArray[np.float32] | None:
        """[boxes, 4]: x1, y1, x2 and y2 in pixels. None without box conditioning."""
        if self.boxes is None:
            return None
        size = get_image_size(self.image)
        return np.array([box.to_pixels(size) for box in self.boxes], np.float32).reshape(-1, 4)

    @property
    def class_names(self) -> list[str] | None:
        """The class of each row of `boxes_xyxy`. None without box conditioning."""
        return None if self.boxes is None else [box.name for box in self.boxes]

    def __repr__(self) -> str:
        return (
            f"GeneratedImage(seed={self.seed}, size='{get_image_size(self.image)}', "
            f"category={self.category!r}, class_names={self.class_names})"
        )

    def _repr_png_(self) -> bytes:
        return encode_png(_draw_boxes([self])[0], format_provenance(self.origin, self.category))


@dataclass(frozen=True, eq=False, repr=False)
class GeneratedImages(Sequence[GeneratedImage]):
    """A sequence of `GeneratedImage`. A notebook displays the first 64 as a grid.

    Attributes:
        withheld: The number of near copies of training frames that were rejected.
        checked: Whether every sample was compared with every training frame.
    """

    _samples: Sequence[GeneratedImage]
    withheld: int
    checked: bool

    def __len__(self) -> int:
        return len(self._samples)

    @overload
    def __getitem__(self, index: int) -> GeneratedImage: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> GeneratedImage | Self:
        if isinstance(index, slice):
            return replace(self, _samples=self._samples[index])
        return self._samples[index]

    def __repr__(self) -> str:
        return (
            f"GeneratedImages(count={len(self)}, withheld={self.withheld}, checked={self.checked})"
        )

    def _repr_png_(self) -> bytes | None:
        samples = self._samples[:MAX_GRID_IMAGES]
        if not samples:
            return None
        return encode_image_grid(_draw_boxes(samples), [sample.origin for sample in samples], {})


def encode_image_grid(
    images: Sequence[ImageArray], origins: Sequence[SyntheticOrigin], model_flags: dict[str, bool]
) -> bytes:
    """Encode `images` as one PNG, whose metadata marks it as synthetic and lists their seeds."""
    metadata = format_provenance(origins[0], model_flags=model_flags)
    metadata["seed"] = ",".join(str(origin.seed) for origin in origins)
    return encode_png(make_image_grid(images), metadata)


def _draw_boxes(samples: Sequence[GeneratedImage]) -> list[ImageArray]:
    class_names = sorted({name for sample in samples for name in sample.class_names or ()})
    return [draw_labels(sample.image, sample.boxes or (), class_names) for sample in samples]
