"""Self-contained HTML reports, built from sections of text, tables and images."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from surgsynth.utils.filesystem import write_atomically


@dataclass(frozen=True)
class ReportImage:
    content: bytes
    caption: str
    format: str = "png"

    @property
    def data_url(self) -> str:
        return f"data:image/{self.format};base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    table: Sequence[Sequence[str]] = ()
    """The first row is the header."""
    images: Sequence[ReportImage] = ()
    notes: Sequence[str] = ()
    """The entries of a bulleted list."""
    gallery: Sequence[ReportImage] = ()
    """Thumbnails, laid out in a grid."""
    gallery_width: int = 10
    """The minimum width of a thumbnail, in rem."""


def write_report(path: Path, title: str, sections: Sequence[Section]) -> None:
    environment = Environment(
        loader=PackageLoader("surgsynth.reports"), autoescape=True, undefined=StrictUndefined
    )
    html = environment.get_template("report.html").render(title=title, sections=sections)
    write_atomically(path, html.encode(errors="replace"))
