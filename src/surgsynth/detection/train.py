"""The command `surgsynth train detection`."""

from surgsynth.data.dataset import open_dataset, resolve_path
from surgsynth.detection.plan import TrainingFrames, create_training_plan
from surgsynth.models.config import ConfigSource
from surgsynth.models.registry import get_method
from surgsynth.training.job import TrainingJob
from surgsynth.training.launch import TrainingPlan, TrainingResult, run_training
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)


def train_detection(
    data: PathLike,
    out: PathLike,
    *,
    method: str = "fast",
    synthetic: PathLike | None = None,
    unlabelled: PathLike | None = None,
    start_from: PathLike | None = None,
    size: int | str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    config: ConfigSource = None,
    started: float | None = None,
) -> TrainingResult:
    """Train a detector on the training split of a dataset, or resume its run.

    Args:
        data: A dataset with YOLO, VOC or COCO boxes.
        out: The run directory: a new one, or one to resume.
        method: "fast", "dinov2", "yolov5n" or the name of a registered method.
        synthetic: A labelled dataset that supplies a fraction of each batch.
        unlabelled: A video or directory of frames. A `dinov2` teacher trains first, within the
            same `minutes`, and its labels for them supply a fraction of each batch.
        start_from: A run or model file of the same method to fine-tune. Its classes may differ.
        size: The input size: the longer side in pixels, or "WIDTHxHEIGHT".
        minutes: The wall-clock budget.
        steps: The step budget. With neither budget, the method derives one from the frame count.
        seed: Seeds initialization, sampling and augmentation.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        config: A TOML, YAML or JSON file, or a mapping, of the method's settings.
        started: The `time.monotonic()` value from which `minutes` counts. The default is now.

    Returns:
        The paths of the run and its best model, and that model's validation metrics.
    """
    job = TrainingJob.create(
        get_method("detection", method),
        out,
        minutes=minutes,
        steps=steps,
        seed=seed,
        device=device,
        config=config,
        start_from=start_from,
        started=started,
    )

    def create_plan() -> TrainingPlan:
        dataset = open_dataset(data)
        logger.info(dataset.describe())
        synthetic_dataset = None if synthetic is None else open_dataset(synthetic)
        frames = TrainingFrames.from_datasets(dataset, synthetic_dataset, unlabelled)
        for warning in frames.warnings + frames.validation.warnings:
            logger.warning(warning)
        sources = [
            str(resolve_path(path)) for path in (data, synthetic, unlabelled) if path is not None
        ]
        return create_training_plan(job, frames, size, sources)

    return run_training(job, create_plan, keep_text=True)
