"""The options, training policy and logging that the parts of the demo share."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from surgsynth.core.size import Size
from surgsynth.core.types import ImageArray
from surgsynth.errors import DeadlineError
from surgsynth.io.images import make_image_grid
from surgsynth.io.png import encode_png
from surgsynth.models.registry import get_method
from surgsynth.reports.html import ReportImage
from surgsynth.training.launch import TrainingResult
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

DATASET_SIZE = Size(128, 96)
VIDEO_SIZE = Size(256, 192)


@dataclass(frozen=True)
class DemoContext:
    directory: Path
    minutes: float
    """The generator's budget. The other models' budgets are additional fractions of it."""
    seed: int
    device: str

    @property
    def dataset_directory(self) -> Path:
        """Procedural surgical frames, with boxes and splits."""
        return self.directory / "data"

    def train_model(
        self, train: Callable[..., TrainingResult], task: str, run_name: str, budget_ratio: float
    ) -> TrainingResult:
        """Train for `budget_ratio * minutes`, but for at least the method's `min_steps`."""
        run_directory = self.directory / run_name
        options = {"out": run_directory, "seed": self.seed, "device": self.device}
        with log_stage(f"Training the {task} model"), suppress(DeadlineError):
            result = train(minutes=budget_ratio * self.minutes, **options)
            if not result.undertrained:
                return result
        # Restart, because a resumed run would skip its early schedule. Validate only at the end,
        # so that no earlier step is selected as the best.
        shutil.rmtree(run_directory, ignore_errors=True)
        min_steps = get_method(task, "fast").min_steps
        with log_stage(f"The time budget allowed too few steps. Retraining for {min_steps} steps"):
            return train(steps=min_steps, config={"reviews": 1}, **options)


@contextmanager
def log_stage(description: str) -> Iterator[None]:
    """Log one line, and suppress the messages of the commands that run inside."""
    logger.info("%s.", description)
    package_logger = logging.getLogger("surgsynth")
    original_level = package_logger.level
    package_logger.setLevel(max(original_level, logging.ERROR))
    try:
        yield
    finally:
        package_logger.setLevel(original_level)


def create_grid_image(images: Sequence[ImageArray], caption: str) -> ReportImage:
    return ReportImage(encode_png(make_image_grid(images, column_count=4)), caption)
