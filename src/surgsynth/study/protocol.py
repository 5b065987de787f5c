"""The protocol of a study: its questions, reader groups and design."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from surgsynth.errors import ParameterError, format_error, format_items
from surgsynth.io.config import read_config
from surgsynth.io.tables import normalize_header
from surgsynth.utils.filesystem import PathLike

PRESETS = {path.stem: path for path in Path(__file__).with_name("protocols").glob("*.toml")}
YES = "Yes"
NO = "No"
MAX_TEXT_LENGTH = 5000
ID_HEADERS = {
    "reader": ("reader", "rater", "participant", "observer"),
    "item": ("item", "number", "position"),
    "scene": ("scene", "file", "filename", "image", "frame", "clip"),
    "source": ("source", "method"),
}
"""The accepted headers of the table columns that identify a reader or an item."""
_RESERVED_NAMES = {"question", "answer"}.union(*ID_HEADERS.values())

StereoMode = Literal["side-by-side", "rows", "anaglyph", "mono"]


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: str = Field(min_length=1)
    """The column header in tables."""
    text: str = Field(min_length=1)
    kind: Literal["yes-no", "scale", "choice", "text"] = "yes-no"
    points: int = Field(5, ge=2, le=9)
    ends: tuple[str, str] | None = None
    """The labels of a scale's lowest and highest points."""
    choices: list[str] = []
    groups: list[str] = []
    """The reader groups that are asked. Empty means all groups."""
    box: str | None = None
    """For a frame with boxes, the correct answer is Yes if a class name contains this string."""

    @property
    def options(self) -> list[str]:
        scale = [str(point + 1) for point in range(self.points)]
        return {"yes-no": [YES, NO], "scale": scale, "choice": self.choices, "text": []}[self.kind]

    @property
    def headers(self) -> tuple[str, ...]:
        return normalize_header(self.name), normalize_header(self.text)

    def is_valid_answer(self, answer: str) -> bool:
        return len(answer) <= MAX_TEXT_LENGTH if self.kind == "text" else answer in self.options


class Protocol(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: str = "Reader study"
    instructions: str = ""
    paired: bool = False
    """Whether each scene is shown from every method. If not, real controls are interleaved."""
    warm_ups: int = Field(0, ge=0, le=50)
    view: StereoMode = "side-by-side"
    groups: list[str] = Field(["reader"], min_length=1)
    questions: list[Question] = Field(min_length=1, max_length=50)

    @classmethod
    def read(cls, source: PathLike | Mapping[str, Any]) -> Self:
        if isinstance(source, str) and source.lower() in PRESETS:
            source = PRESETS[source.lower()]
        if not isinstance(source, Mapping) and not Path(source).is_file():
            presets = format_items(sorted(PRESETS))
            raise ParameterError(f"`protocol` must be {presets} or a config file, not {source}.")
        try:
            return cls.model_validate(read_config(source))
        except ValidationError as error:
            location = "`protocol`" if isinstance(source, Mapping) else source
            raise ParameterError(f"{location}: {format_error(error)}.") from error

    @model_validator(mode="after")
    def _check_questions(self) -> Self:
        names = [normalize_header(question.name) for question in self.questions]
        for question, name in zip(self.questions, names, strict=True):
            if not name or name in _RESERVED_NAMES or names.count(name) > 1:
                raise ValueError(f"the question name {question.name!r} is reserved or duplicated")
            for group in question.groups:
                if group not in self.groups:
                    raise ValueError(f"{group!r} is not in groups: {format_items(self.groups)}")
            if question.choices and question.kind != "choice":
                raise ValueError(f'{question.name} has choices, so it needs kind = "choice"')
        return self
