"""`surgsynth train synthesis`."""

import torch

from surgsynth.core.geometry import center_crop_boxes
from surgsynth.core.size import Size, resolve_training_size
from surgsynth.core.types import Dataset, Frame
from surgsynth.data.burned_in.masking import MaskLog
from surgsynth.data.dataset import open_dataset, resolve_path
from surgsynth.data.digests import compute_content_digests, compute_label_digests
from surgsynth.data.labelled_frames import list_box_classes, require_boxes
from surgsynth.data.tensor_cache import TensorCache
from surgsynth.errors import DataError, ParameterError, format_counts
from surgsynth.models.config import ConfigSource
from surgsynth.models.registry import get_method
from surgsynth.models.run_directory import RunRecord
from surgsynth.synthesis.box_layouts import check_box_count
from surgsynth.synthesis.conditioning import assign_classes, count_classes
from surgsynth.synthesis.data import TrainingData
from surgsynth.training.budget import Budget
from surgsynth.training.job import TrainingJob
from surgsynth.training.launch import TrainingPlan, TrainingResult, run_training
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

MIN_FRAME_COUNT = 4
RECOMMENDED_FRAME_COUNT = 50
MIN_NOVELTY = 0.75


def train_synthesis(
    data: PathLike,
    out: PathLike,
    *,
    method: str = "fast",
    condition: str = "none",
    start_from: PathLike | None = None,
    size: int | str | None = None,
    keep_text: bool = False,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    config: ConfigSource = None,
    started: float | None = None,
) -> TrainingResult:
    """Train an image generator on the training split of a dataset, or resume its training.

    Args:
        data: A dataset or a directory of images.
        out: The run directory. If it contains a run, that run is resumed.
        method: "fast" (latent diffusion), "diffaugment" or "ada" (StyleGAN2), or the name of a
            registered method.
        condition: "none", "class" or "boxes".
        start_from: A run to fine-tune from.
        size: The frame size in pixels, as the longer side or as "WIDTHxHEIGHT". It defaults to the
            size of `start_from`, or else depends on the data.
        keep_text: Whether to leave burned-in text unmasked.
        minutes: The wall-clock budget. Without it or `steps`, it depends on `size` and `device`.
        steps: The step budget.
        seed: The seed of initialization and of batch sampling.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        config: The method's settings, as a mapping or a TOML, YAML or JSON file.
        started: The `time.monotonic()` value from which `minutes` counts. It defaults to now.

    Returns:
        The run's paths, its duration, and the validation metrics of its best model.

    Raises:
        ParameterError: An argument is invalid, or conflicts with the run in `out`.
        DataError: The data is unreadable, too small, or lacks the labels for `condition`.
    """
    method_spec = get_method("synthesis", method)
    if condition == "boxes" and not method_spec.load_method_class().supports_box_conditioning:
        raise ParameterError(
            f"`method={method!r}` does not support `condition='boxes'`. Use `method='fast'`."
        )
    job = TrainingJob.create(
        method_spec,
        out,
        minutes=minutes,
        steps=steps,
        seed=seed,
        device=device,
        config=config,
        start_from=start_from,
        started=started,
    )
    if size is None and job.pretrained:
        size = str(job.pretrained.header.spec.size)
    result = run_training(
        job, lambda: _create_plan(job, data, condition, size), keep_text=keep_text
    )
    if result.figures.get("novelty", 1) < MIN_NOVELTY:
        logger.warning(
            f"Novelty is {result.figures['novelty']:.2f}, below {MIN_NOVELTY}: samples are "
            "close to training frames. Treat them as patient data."
        )
    return result


def _create_plan(
    job: TrainingJob, data: PathLike, condition: str, requested_size: int | str | None
) -> TrainingPlan:
    dataset = open_dataset(data)
    logger.info(dataset.describe())
    frames = _select_training_frames(dataset, condition)
    validation_frames = dataset.split("val")
    size = resolve_training_size(requested_size, [frame.size for frame in frames])
    layouts = [center_crop_boxes(frame, size) if condition == "boxes" else () for frame in frames]
    check_box_count(layouts, data)
    spec = job.create_spec(
        size,
        classes=count_classes(frames) if condition == "class" else {},
        box_classes=list_box_classes(dataset, layouts) if condition == "boxes" else [],
    )
    digests = {
        "training": compute_content_digests(frames),
        "validation": compute_content_digests(validation_frames),
    }
    if spec.box_classes:
        digests["labelled"] = compute_label_digests(frames)

    def load_data(mask_log: MaskLog | None) -> TrainingData:
        logger.info(f"Loading {len(frames)} training frames at {size}.")
        class_ids = {name: index for index, name in enumerate(spec.classes)}
        return TrainingData(
            TensorCache.from_frames(frames, size, job.run.path, mask_log=mask_log),
            torch.tensor([class_ids.get(frame.category or "", 0) for frame in frames]),
            layouts,
            TensorCache.from_frames(validation_frames, size, job.run.path, mask_log=mask_log),
        )

    record = RunRecord(spec=spec, data=digests, sources=[str(resolve_path(data))])
    return TrainingPlan(record, Budget(get_default_minutes(size, job.runtime.device)), load_data)


def get_default_minutes(size: Size, device: torch.device) -> float:
    """Return the time budget of a run that sets neither `minutes` nor `steps`."""
    small_minutes, large_minutes = {"cuda": (3, 10), "mps": (5, 20)}.get(device.type, (10, 30))
    return small_minutes if max(size) <= 128 else large_minutes


def _select_training_frames(dataset: Dataset, condition: str) -> list[Frame]:
    frames = [view for frame in dataset.require_split("train") for view in frame.views]
    if condition == "class":
        held_out_frames = [frame for frame in dataset.frames if frame.split != "train"]
        frames, class_source = assign_classes(frames, held_out_frames)
        counts = format_counts(count_classes(frames))
        logger.info(f"Classes, from the {class_source}: {counts}.")
    elif condition == "boxes":
        frames = require_boxes(dataset, "train")
    elif condition != "none":
        raise ParameterError(f"`condition` must be none, class or boxes, not {condition!r}.")
    elif any(frame.category or frame.boxes for frame in frames):
        logger.info(
            "Subdirectories and boxes are ignored without `condition='class'` or "
            "`condition='boxes'`."
        )

    if len(frames) < MIN_FRAME_COUNT:
        raise DataError(
            f"{dataset.root} has too few training frames: {len(frames)}. The minimum is "
            f"{MIN_FRAME_COUNT}, and at least {RECOMMENDED_FRAME_COUNT} are recommended."
        )
    if len(frames) < RECOMMENDED_FRAME_COUNT:
        logger.warning(
            f"With {len(frames)} training frames, fewer than {RECOMMENDED_FRAME_COUNT}, "
            "expect blurred samples with low diversity."
        )
    return frames
