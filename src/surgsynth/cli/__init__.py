"""The command line. Each command parses its options, calls the API and prints the result."""

from surgsynth.cli.allocator import retain_freed_memory
from surgsynth.cli.commands import app


def main() -> None:
    retain_freed_memory()
    app(prog_name="surgsynth")
