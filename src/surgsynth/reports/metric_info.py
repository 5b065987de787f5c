"""The display properties of a metric."""

from typing import NamedTuple


class MetricInfo(NamedTuple):
    title: str
    digits: int
    """The number of decimal places."""
    description: str
