"""Small helpers for sequences."""

import os
from collections.abc import Sequence
from typing import Any


def subsample_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` evenly spaced items, in order."""
    count = min(max_count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def ensure_list(value: Any) -> list[Any]:
    """Wrap a single string or path in a list. Convert any other iterable to a list."""
    return [value] if isinstance(value, str | os.PathLike) else list(value)
