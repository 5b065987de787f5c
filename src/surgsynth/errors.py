"""Errors that a user can act on. The command line prints them without a traceback.

A message writes a parameter in backticks, as Python spells it: `keep_copies=True`, `size`. The
command line shows those as its options: --keep-copies, --size.
"""

from collections.abc import Iterable, Mapping

from pydantic import ValidationError


class SurgsynthError(Exception):
    """Base class. The message names the cause and the fix."""


class ParameterError(SurgsynthError, ValueError):
    """An argument or config value is invalid, or conflicts with another."""


class DataError(SurgsynthError):
    """Input images, video, annotations or tables are missing, unreadable or unsuitable."""


class StoredFileError(SurgsynthError):
    """A model, checkpoint or other file that surgsynth wrote is missing, damaged or too new."""


class OutputError(SurgsynthError):
    """The output path is occupied, locked or cannot be written."""


class RenameError(OutputError):
    """Finished output could not be renamed to its destination. The message says where it is."""


class ResourceError(SurgsynthError):
    """A device, port, optional package or pretrained weights file is unavailable."""


class TrainingError(SurgsynthError):
    """Training diverged, or produced a model that cannot do what was requested."""


class DeadlineError(ParameterError):
    """Required work cannot finish within `minutes`."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training after its checkpoint was saved.

    Attributes:
        signal: The signal number.
    """

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def format_items(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` items with commas, and count the remainder."""
    names = [str(item) for item in items]
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def format_counts(counts: Mapping[str, int]) -> str:
    """Format `{"blurred": 2}` as "2 blurred"."""
    return format_items(f"{count} {name}" for name, count in counts.items())


def format_error(error: Exception) -> str:
    """Format a parser's or validator's exception on one line."""
    if not isinstance(error, ValidationError):
        return " ".join(str(error).split())
    messages = (
        f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}".removeprefix(": ")
        for detail in error.errors()
    )
    return format_items(messages, max_count=3)
