"""A study's directory layout and manifest. The manifest unblinds the study, and is never served."""

from collections.abc import Container
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from surgsynth.core.size import Size
from surgsynth.errors import StoredFileError
from surgsynth.study.answer_store import AnswerId
from surgsynth.study.protocol import Protocol, Question
from surgsynth.utils.documents import Document
from surgsynth.utils.filesystem import PathLike

MANIFEST_FILE = "study.json"
REAL = "real"
WARM_UP = "warm-up"
DEFAULT_PORT = 8700


class Item(BaseModel):
    source: str
    """A method name, `REAL` or `WARM_UP`."""
    scene: str
    key: dict[str, str] = {}
    """The correct answers, by question name."""


class Reader(BaseModel):
    name: str
    group: str
    token: str
    order: list[int]
    """Indices into `Study.items`, in presentation order."""

    def build_link(self, base_url: str) -> str:
        return f"{base_url}/read/{self.token}"


class Study(Document):
    format: str = "surgsynth-study"
    version: int = 1
    protocol: Protocol
    seed: int
    size: Size
    is_stereo: bool
    has_clips: bool
    items: list[Item]
    readers: list[Reader]

    @classmethod
    def from_directory(cls, directory: PathLike) -> Self:
        path = Path(directory, MANIFEST_FILE)
        if not path.is_file():
            raise StoredFileError(
                f"{directory} is not a study: it has no {MANIFEST_FILE}. "
                "Create one with surgsynth study create."
            )
        return cls.parse(path.read_bytes(), path)

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(item.source for item in self.items))

    @cached_property
    def scene_ids(self) -> list[str]:
        """Each item's opaque scene id. Reports use it, since a file name may identify a patient.

        It is the 1-based index of the item, or in a paired study of its scene's first item.
        """
        ids: dict[str | int, str] = {}
        scene_ids = []
        for index, item in enumerate(self.items):
            key = item.scene if self.protocol.paired and item.source != WARM_UP else index
            scene_ids.append(ids.setdefault(key, f"#{index + 1}"))
        return scene_ids

    def get_media_path(self, directory: PathLike, item_index: int) -> Path:
        return Path(directory, "media", f"{item_index:05d}.{'mp4' if self.has_clips else 'png'}")

    def get_questions(self, reader: Reader, item_index: int) -> list[Question]:
        """Warm-ups calibrate the scales, and omit choice questions, whose options may not apply."""
        is_warm_up = self.items[item_index].source == WARM_UP
        return [
            question
            for question in self.protocol.questions
            if reader.group in (question.groups or [reader.group])
            and not (is_warm_up and question.kind == "choice")
        ]

    def is_finished(self, reader: Reader, item_index: int, answer_ids: Container[AnswerId]) -> bool:
        """Whether `answer_ids` covers all of an item's questions. Text questions are optional."""
        return all(
            question.kind == "text" or (reader.name, item_index, question.name) in answer_ids
            for question in self.get_questions(reader, item_index)
        )
