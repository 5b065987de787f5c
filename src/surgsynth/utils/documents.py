"""Stored JSON documents, each with a format name and a version."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from surgsynth.errors import StoredFileError, format_error


class Document(BaseModel):
    """A subclass sets its format name and current version as the defaults of these fields."""

    format: str
    version: int

    @classmethod
    def parse(cls, text: str | bytes, source: Path) -> Self:
        name = cls.model_fields["format"].default
        current_version = cls.model_fields["version"].default
        try:
            header = Document.model_validate_json(text)
            if header.format != name:
                raise StoredFileError(f"{source} is a {header.format} file, not a {name} file.")
            if header.version > current_version:
                raise StoredFileError(
                    f"{source} has format version {header.version}, and this surgsynth reads up "
                    f"to {current_version}. Upgrade surgsynth."
                )
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise StoredFileError(
                f"{source} is damaged or is not a {name} file ({format_error(error)})."
            ) from error

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"
