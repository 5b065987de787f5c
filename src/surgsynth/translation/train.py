"""The `surgsynth train translation` command."""

from collections.abc import Sequence
from dataclasses import replace

from surgsynth.core.size import Size, resolve_training_size
from surgsynth.data.burned_in.masking import MaskLog
from surgsynth.data.digests import compute_file_digest
from surgsynth.data.sources import StereoOptions
from surgsynth.errors import ParameterError
from surgsynth.models.config import ConfigSource
from surgsynth.models.registry import get_method
from surgsynth.models.run_directory import RunRecord
from surgsynth.training.budget import Budget
from surgsynth.training.job import TrainingJob
from surgsynth.training.launch import TrainingPlan, TrainingResult, run_training
from surgsynth.translation.data import DomainPair, DomainSource, resolve_target_stereo
from surgsynth.translation.instruments import label_instruments
from surgsynth.translation.user_masks import (
    find_mask_files,
    load_masked_images,
    segment_boxed_images,
)
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger
from surgsynth.utils.sequences import ensure_list

logger = get_logger(__name__)

DEFAULT_MINUTES = {"cuda": 10, "mps": 15, "cpu": 20}
MIN_SIZE = 32
MAX_TRIMAP_COUNT = 40
TRIMAPS_PER_MINUTE = 3
STEPS_PER_TRIMAP = 50

Stage = tuple[DomainSource, DomainSource]
"""The source and the target of one training stage."""


def train_translation(
    source: PathLike,
    target: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    method: str = "fast",
    stereo: str | None = None,
    right: PathLike | None = None,
    right_offset: float = 0,
    swap_eyes: bool = False,
    target_stereo: str | None = None,
    mono_source: PathLike | None = None,
    mono_target: PathLike | None = None,
    masks: PathLike | None = None,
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
    """Train an unpaired translator from `source` to `target`, or resume its run.

    Args:
        source: Footage of the phantom: a video, an image directory or a dataset.
        target: Footage of surgery: one or more of the same.
        out: The run directory. A run that is already there is resumed.
        method: "fast", "cross-domain", "cyclegan", or a name from `register_method`.
        stereo: The stereo layout of `source`, such as "side-by-side". The default is its tag.
        right: A separate video or directory with the right view of `source`.
        right_offset: The time offset of `right`, in seconds.
        swap_eyes: Whether to swap the left and right views of `source`.
        target_stereo: The stereo layout of `target`. The default is that of `source` if their
            frame sizes are equal, and otherwise its tag.
        mono_source: Footage of the phantom for a first, mono stage.
        mono_target: Footage of surgery for that stage.
        masks: A directory of PNG masks of the instruments in some frames of `source`, named after
            their image, or `VIDEO_N.png` for frame N. They correct the masks that `fast` finds.
        start_from: A run or model of the same method to fine-tune from.
        size: The training size: the longer side in pixels, or "WxH". Both sides must be at
            least 32. The default is 512 for `fast` and 256 for others, or that of `start_from`.
        keep_text: Whether to leave burned-in text unmasked in the training frames.
        minutes: The limit on wall-clock time, over all resumes.
        steps: The limit on training steps, over all resumes.
        seed: The seed of initialization and sampling.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        config: The method's settings, as a mapping or a TOML, YAML or JSON file.
        started: The `time.monotonic()` value from which `minutes` counts. The default is now.

    Returns:
        The paths of the run and its model, and the training statistics.
    """
    job = TrainingJob.create(
        get_method("translation", method),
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
        targets = ensure_list(target)
        source_options = StereoOptions.from_arguments(stereo, right, right_offset, swap_eyes)
        target_options = resolve_target_stereo(target_stereo, source, targets, source_options)
        stages = _find_mono_stage(mono_source, mono_target)
        stages += [(DomainSource([source], source_options), DomainSource(targets, target_options))]
        return _create_plan(job, stages, size, masks)

    return run_training(job, create_plan, keep_text=keep_text)


def _find_mono_stage(source: PathLike | None, target: PathLike | None) -> list[Stage]:
    if source is not None and target is not None:
        return [(DomainSource([source], StereoOptions()), DomainSource([target], StereoOptions()))]
    if source is not None or target is not None:
        raise ParameterError("Give both `mono_source` and `mono_target`, or neither.")
    return []


def _create_plan(
    job: TrainingJob, stages: Sequence[Stage], size: int | str | None, masks: PathLike | None
) -> TrainingPlan:
    method_class = job.method.load_method_class()
    main_source, main_target = stages[-1]
    if size is None and (
        earlier := job.run.read_record() or (job.pretrained and job.pretrained.header)
    ):
        size = max(earlier.spec.size)
    spec = job.create_spec(
        resolve_training_size(size, [main_source.size], method_class.default_size)
    )
    if min(spec.size) < MIN_SIZE:
        raise ParameterError(
            f"`size` must be at least {MIN_SIZE} pixels in width and height, not {spec.size}."
        )

    needs_trimaps = method_class.needs_trimaps(job.config)
    if masks is not None and not needs_trimaps:
        raise ParameterError(
            "`masks` needs a matte: use `method='fast'` with the setting matte on."
        )
    mask_files = {} if masks is None else find_mask_files(masks, main_source.sources)

    def add_trimaps(stage: Stage, pair: DomainPair) -> DomainPair:
        count = _get_trimap_count(job.budget)
        sources = stage[0].sources
        known = load_masked_images(sources, mask_files, spec.size, MAX_TRIMAP_COUNT)
        known += segment_boxed_images(sources, spec.size, count, job.runtime)
        trimaps = label_instruments(pair.source, count, known, job.runtime)
        if not any(trimap.instrument.any() for _, trimap in trimaps):
            logger.warning(
                f"No instrument was found in {len(trimaps)} frames of `source`, so all of it may "
                f"become tissue. The last row of each image in {job.run.preview_directory} shows "
                "the matte. If there are instruments, give `masks`, or label them with boxes."
            )
        return pair._replace(source=replace(pair.source, trimaps=trimaps))

    def load_data(mask_log: MaskLog | None) -> list[DomainPair]:
        cached_size = Size(*(round(length * method_class.margin) for length in spec.size))
        domain_pairs = [
            DomainPair(*(domain.load(cached_size, job.run.path, mask_log) for domain in stage))
            for stage in stages
        ]
        if needs_trimaps:
            domain_pairs = list(map(add_trimaps, stages, domain_pairs))
        logger.info(f"Training at {spec.size}.")
        return domain_pairs

    epoch_lengths = (max(domain.count_frames() for domain in stage) for stage in stages)
    steps = None if job.budget else method_class.get_default_steps(spec, job.config, epoch_lengths)
    minutes = None if steps else DEFAULT_MINUTES.get(job.runtime.device.type, 20)
    digests: dict[str, list[str]] = {"source": [], "target": [], "training": []}
    for source, target in stages:
        digests["source"] += source.resume_digests
        digests["target"] += target.resume_digests
        digests["training"] += source.file_digests + target.file_digests
    if mask_files:
        digests["mask"] = list(map(compute_file_digest, mask_files.values()))
    record = RunRecord(spec=spec, data=digests, target=main_target.location)
    return TrainingPlan(record, Budget(minutes, steps), load_data)


def _get_trimap_count(budget: Budget) -> int:
    """SAM 2 takes about two seconds for each frame on a CPU, so a short run labels fewer."""
    counts = [MAX_TRIMAP_COUNT]
    counts += [round(TRIMAPS_PER_MINUTE * budget.minutes)] if budget.minutes else []
    counts += [budget.steps // STEPS_PER_TRIMAP] if budget.steps else []
    return max(1, min(counts))
