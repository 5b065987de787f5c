"""Decoding of the text files that users supply."""

import codecs
from pathlib import Path

from bs4 import UnicodeDammit

from surgsynth.errors import DataError

_EMPTY_CONTENTS = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 with a byte order mark, or Windows-1252. Lines end in `\\n`."""
    content = path.read_bytes()
    if content in _EMPTY_CONTENTS:  # UnicodeDammit logs a warning for an empty result.
        return ""
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise DataError(
            f"{path} is not UTF-8, UTF-16 or Windows-1252 text: it contains NUL characters. "
            "Save it again as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> list[str]:
    """Return the non-blank lines, stripped of surrounding whitespace."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
