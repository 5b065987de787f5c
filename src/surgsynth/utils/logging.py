"""The `surgsynth` logger. It prints to stderr until the application configures logging."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

# Markup is off because messages contain file and class names. Under torchrun, only rank 0 prints.
console = Console(
    stderr=True,
    markup=False,
    highlight=False,
    emoji=False,
    soft_wrap=True,
    quiet=os.environ.get("RANK", "0") != "0",
)


class _ConsoleHandler(logging.Handler):
    """Prints through `console`, so that messages do not overwrite progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        is_forced = self.formatter is not None
        if is_forced or not logging.root.handlers:
            console.print(self.format(record))


_handler = _ConsoleHandler()
_package_logger = logging.getLogger("surgsynth")
_package_logger.addHandler(_handler)
_package_logger.setLevel(_package_logger.level or logging.INFO)


def get_logger(name: str) -> logging.Logger:
    """Return the logger of a module, with the package's handler installed."""
    return logging.getLogger(name)


@contextmanager
def log_to_console(formatter: logging.Formatter) -> Iterator[None]:
    """Print every message through `formatter`, even if the root logger has handlers."""
    _handler.setFormatter(formatter)
    try:
        yield
    finally:
        _handler.setFormatter(None)
