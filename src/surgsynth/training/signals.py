"""Deferring SIGINT and SIGTERM until the loop is between steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yield a list that collects the signals received, in place of their usual handlers."""
    received: list[int] = []
    can_set_handlers = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signum: signal.signal(signum, lambda caught, frame: received.append(caught))
        for signum in ((signal.SIGINT, signal.SIGTERM) if can_set_handlers else ())
    }
    try:
        yield received
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
