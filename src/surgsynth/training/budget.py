"""The length of a training run."""

import math
from dataclasses import dataclass

from surgsynth.errors import ParameterError


@dataclass(frozen=True)
class Budget:
    """Limits on the total over all resumes. The first to be reached ends the run.

    A budget with neither limit is false.
    """

    minutes: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not 0 < limit < math.inf:
                raise ParameterError(f"`{name}` must be a finite number above zero, not {limit}.")

    def __bool__(self) -> bool:
        return bool(self.minutes or self.steps)

    def get_spent_fraction(self, step: int, seconds: float) -> float:
        """Return the fraction of the nearer limit that is used, in [0, 1]."""
        step_fraction = step / self.steps if self.steps else 0
        time_fraction = seconds / (60 * self.minutes) if self.minutes else 0
        return min(1, max(step_fraction, time_fraction))

    def get_progress(self, step: int, seconds: float) -> float:
        """Return the schedule position in [0, 1]. With `steps`, it ignores time, so runs repeat."""
        return self.get_spent_fraction(step, 0 if self.steps else seconds)

    def __str__(self) -> str:
        """Format the limits. Checkpoints store this string and compare it on resume."""
        return " or ".join(f"{limit:.10g} {unit}" for unit, limit in vars(self).items() if limit)
