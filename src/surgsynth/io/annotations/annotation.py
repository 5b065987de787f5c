"""The format-independent record that each reader returns and the resolver interprets."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from surgsynth.errors import DataError, format_error
from surgsynth.io.annotations.validation import Label

MAX_FRAME_COUNT = 500_000
_EMPTY_TAG = re.compile(r"empty|background|negative|no[-_ ]?(tool|instrument|object)s?", re.I)

Keyword = Annotated[
    str, AfterValidator(lambda text: unicodedata.normalize("NFKC", text).casefold().strip(" ."))
]
"""An enumerated value of a JSON schema, in any letter case."""


class VideoInfo(NamedTuple):
    """A video as Label Studio sampled it. Its frame rate is a project setting, not the file's."""

    stem: str
    frame_count: int
    duration: float

    def get_image_name(self, frame_index: int) -> str:
        return f"{self.stem}_{frame_index:06d}"


@dataclass
class Annotation:
    """The content of the label file at `path` for one image."""

    path: Path
    image_name: str | None = None
    """None if the format has one file per image, which is matched by file name."""
    labels: list[Label] = field(default_factory=list)
    is_explicit: bool = False
    """Whether empty `labels` mean an empty image. Bulk exports also list unvisited images."""
    is_declared_empty: bool = False
    """Whether a YOLO file is `DECLARED_EMPTY`, which no export or model writes."""
    is_editable: bool = False
    """Whether the file is YOLO or VOC with only upright boxes, so that it can be rewritten."""
    model_labelled: bool = False
    skipped_shapes: list[str] = field(default_factory=list)
    """The types of the shapes that define no box, such as keypoints."""
    subset: str | None = None
    """The name of the split that the file assigns the image to."""
    error: str | None = None
    """Why the record is invalid. It affects only this image."""
    video: VideoInfo | None = None
    """Set if `image_name` is valid only for frames that were extracted at this video's rate."""

    def add_tag(self, name: str) -> None:
        """Record an image-level tag. Only a tag such as `empty` has an effect."""
        self.is_explicit |= bool(_EMPTY_TAG.fullmatch(name.strip()))

    @contextmanager
    def capture_error(self, location: str) -> Iterator[None]:
        """Store the error of an invalid record, so that the rest of the file can be read."""
        try:
            yield
        except ValidationError as error:
            self.error = self.error or f"{location}: {format_error(error)}."
        except DataError as error:
            self.error = self.error or str(error)


class UnsupportedLabelsError(DataError):
    """A valid file that looks like labels but defines no boxes. The message is the reason."""


class DatasetLabelsError(DataError):
    """An error that affects the entire dataset, so a caller cannot recover by skipping an image."""


class Schema(BaseModel):
    """Base class of the JSON schemas. An id may be a number or a string."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, content: Any, location: Path | str, format_name: str) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            message = f"{location} is not valid {format_name}: {format_error(error)}."
            raise DataError(message) from error


def compute_checksum(values: Iterable[object]) -> str:
    """Return the 8 digits that mark a model's labels. Editing any of `values` invalidates them."""
    return f"{zlib.crc32(' '.join(map(str, values)).encode()) % 10**8:08d}"


def is_confidence(score: float | None) -> bool:
    """Whether `score` marks a prediction. Some tools assign ground truth a score of 1."""
    return score is not None and 0 < score < 1
