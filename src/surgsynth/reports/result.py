"""The base class of command results, which display in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape

Table = Sequence[Sequence[str]]
"""Rows of cells. The first row is the header."""


class Result(ABC):
    """Subclasses are dataclasses, whose fields are the schema of `--json`."""

    @abstractmethod
    def get_summary_parts(self) -> Sequence[str | Table]:
        """Return the paragraphs and tables that describe the result."""

    def summary(self) -> str:
        """Describe the result as plain text, as the command line prints it."""
        parts = filter(None, self.get_summary_parts())
        return "\n".join(part if isinstance(part, str) else format_table(part) for part in parts)

    def _repr_html_(self) -> str:
        parts = filter(None, self.get_summary_parts())
        return "".join(
            f"<p>{escape(part)}</p>" if isinstance(part, str) else _format_html_table(part)
            for part in parts
        )


def format_table(rows: Table) -> str:
    """Align the first column left and the others right."""
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first_width), *map(str.rjust, cells, widths)])
        for name, *cells in rows
    )


def _format_html_table(rows: Table) -> str:
    def format_row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    header, *body = rows
    return f"<table>{format_row(header, 'th')}{''.join(format_row(r, 'td') for r in body)}</table>"
