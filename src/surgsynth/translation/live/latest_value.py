"""A single-slot buffer between threads: a slow reader skips values rather than lagging."""

import threading


class LatestValue[Value]:
    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._entry: tuple[int, Value] | None = None

    def put(self, value: Value) -> None:
        with self._condition:
            version = self._entry[0] + 1 if self._entry else 1
            self._entry = version, value
            self._condition.notify_all()

    def wait_for_update(self, last_version: int, timeout: float) -> tuple[int, Value] | None:
        """Return the version and value once it is not `last_version`, or None on timeout."""
        with self._condition:
            is_updated = self._condition.wait_for(
                lambda: self._entry and self._entry[0] != last_version, timeout
            )
            return self._entry if is_updated else None
