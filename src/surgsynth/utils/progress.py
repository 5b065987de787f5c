"""Progress bars on stderr, and deadlines for the loops that they track."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from operator import length_hint

import rich.progress
from rich.markup import escape

from surgsynth.errors import DeadlineError
from surgsynth.utils.logging import console

PROJECTION_SECONDS = 2.0
"""How long a tracked loop runs before its rate is used to project its finish time."""


@dataclass(frozen=True)
class Deadline:
    timestamp: float
    """A `time.monotonic()` value."""
    minutes: float
    """The `minutes` argument that it came from."""

    def check(self, activity: str, remaining_seconds: float = 0) -> None:
        """Raise if `activity`, which takes `remaining_seconds` more, would end too late."""
        overrun = time.monotonic() + remaining_seconds - self.timestamp
        if overrun > 0:
            required_minutes = math.ceil(10 * (self.minutes + overrun / 60)) / 10
            raise DeadlineError(
                f"`minutes={self.minutes:g}` is too short: {activity} would use it up before "
                f"training starts. That alone needs about {required_minutes:g} minutes. Give "
                "several times as many, or `steps` without `minutes`."
            )


_deadline: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


@contextmanager
def enforce_deadline(deadline: Deadline | None) -> Iterator[None]:
    """Make each `track_progress` loop inside raise once it is projected to miss `deadline`."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterable[Item]:
    """Iterate with a transient progress bar, if stderr is a terminal."""
    if deadline := _deadline.get():
        total = total or length_hint(items) or None
        items = _watch_deadline(items, description.lower(), total, deadline)
    if not console.is_terminal:
        return items
    return rich.progress.track(items, escape(description), total, console=console, transient=True)


def _watch_deadline[Item](
    items: Iterable[Item], description: str, total: int | None, deadline: Deadline
) -> Iterator[Item]:
    activity = f"{description} the data"
    start_time = 0.0
    for index, item in enumerate(items):
        yield item
        if index == 0:  # its time includes one-off costs
            start_time = time.monotonic()
        elapsed = time.monotonic() - start_time
        remaining_seconds = 0.0
        if total and index and elapsed >= PROJECTION_SECONDS:
            remaining_seconds = elapsed / index * (total - index - 1)
        deadline.check(activity, remaining_seconds)
