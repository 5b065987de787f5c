"""The frames that a detector trains on, and the plan of its run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from surgsynth.core.size import resolve_training_size
from surgsynth.core.types import Dataset, Frame
from surgsynth.data.burned_in.masking import MaskLog
from surgsynth.data.class_rules import find_handed_classes, find_single_instance_classes
from surgsynth.data.digests import compute_content_digests, compute_label_digests
from surgsynth.data.labelled_frames import (
    count_class_frames,
    describe_untrained_classes,
    require_boxes,
    require_known_classes,
    select_labelled_frames,
)
from surgsynth.data.scene_variety import is_fixed_scene
from surgsynth.detection.composites import CompositeSampler, LibraryFile, find_library
from surgsynth.detection.config import DetectionConfig
from surgsynth.detection.data import SampleSet, SampleSource, TrainingData
from surgsynth.detection.leakage import (
    Exposure,
    GroundTruth,
    select_ground_truth,
    select_synthetic_frames,
)
from surgsynth.detection.teacher import Teacher, get_teacher_method
from surgsynth.detection.unlabelled import open_unlabelled
from surgsynth.models.config import MethodConfig
from surgsynth.models.registry import MethodSpec
from surgsynth.models.run_directory import RunRecord
from surgsynth.segmentation.library import InstrumentLibrary
from surgsynth.training.budget import Budget
from surgsynth.training.job import TrainingJob
from surgsynth.training.launch import TrainingPlan
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)


@dataclass(frozen=True)
class TrainingFrames:
    """The frames of a run, after the leakage check. Several runs may share one instance."""

    dataset: Dataset
    real: list[Frame]
    synthetic: list[Frame]
    warnings: list[str]
    is_symmetric: bool
    """Whether every class may be mirrored. All arms of a comparison share it."""
    library: LibraryFile | None = None
    """What `synthetic` was composited from, if new composites may replace those frames."""
    unlabelled: list[Frame] = field(default_factory=list)

    @classmethod
    def from_datasets(
        cls, dataset: Dataset, synthetic: Dataset | None = None, unlabelled: PathLike | None = None
    ) -> Self:
        """Select the labelled training frames, and the other frames without leakage."""
        real_frames = require_boxes(dataset, "train")
        synthetic_frames: list[Frame] = []
        unlabelled_frames: list[Frame] = []
        warnings: list[str] = []
        library = None
        if synthetic is not None:
            labels = (frame.boxes for frame in select_labelled_frames(synthetic.frames))
            require_known_classes(synthetic.root, labels, dataset.classes, "the real dataset's")
            synthetic_frames, warnings = select_synthetic_frames(dataset, synthetic)
            library = find_library(dataset, synthetic)
        if unlabelled is not None:
            unlabelled_frames, unlabelled_warnings = open_unlabelled(unlabelled, dataset)
            warnings += unlabelled_warnings
        held_out = select_labelled_frames(dataset.split("val") + dataset.split("test"))
        warnings += describe_untrained_classes(held_out, count_class_frames(real_frames))
        is_symmetric = not find_handed_classes([frame.boxes or () for frame in real_frames])
        if library:  # its rules include the `mirror` that the user gave `augment`
            names = {box.name for boxes in library.header.boxes for box in boxes}
            is_symmetric &= names.issubset(library.header.rules.mirrored)
        return cls(
            dataset,
            real_frames,
            synthetic_frames,
            warnings,
            is_symmetric,
            library,
            unlabelled_frames,
        )

    @cached_property
    def digests(self) -> dict[str, list[str]]:
        """What a run must match to resume, including validation frames that are not scored."""
        validation = select_labelled_frames(self.dataset.split("val"))
        unlabelled = compute_content_digests(self.unlabelled)
        return {
            "unlabelled": unlabelled,
            "training": compute_content_digests(self.real) + unlabelled,
            "synthetic": compute_content_digests(self.synthetic),
            "validation": compute_content_digests(validation),
            "labelled": compute_label_digests([*self.real, *self.synthetic, *validation]),
            "instrument library": [self.library.header.digest] if self.library else [],
        }

    @cached_property
    def validation(self) -> GroundTruth:
        """Checked for leakage by digest only, to spare the budget a second decoding pass."""
        return select_ground_truth(self.dataset, "val", Exposure(set(self.digests["training"])))

    def select_real(self) -> Self:
        """Return the labelled real frames alone."""
        return replace(self, synthetic=[], library=None, unlabelled=[])


def create_training_plan(
    job: TrainingJob, frames: TrainingFrames, size: int | str | None, sources: Sequence[str] = ()
) -> TrainingPlan:
    """Plan a run on `frames`. It records `sources`, where evaluation looks for those frames."""
    frame_counts = count_class_frames(frames.real)
    default_size = job.method.load_method_class().default_size
    if job.pretrained:
        default_size = max(job.pretrained.header.spec.size)
    spec = job.create_spec(
        resolve_training_size(size, [frame.size for frame in frames.real], default_size),
        classes={name: frame_counts[name] for name in frames.dataset.classes},
    )
    layouts = ((*(frame.boxes or ()), *frame.ignored_boxes) for frame in frames.real)
    record = RunRecord(
        spec=spec,
        data=frames.digests,
        sources=list(sources),
        single_instance_classes=[
            name for name in find_single_instance_classes(layouts) if frame_counts[name]
        ],
    )
    default_steps = get_default_steps(job.method, frames, job.config)
    teacher = (
        _create_teacher(job, frames, size, sources, default_steps) if frames.unlabelled else None
    )

    def load_data(mask_log: MaskLog | None) -> TrainingData:
        assert isinstance(job.config, DetectionConfig)
        directory = job.run.path
        pseudo_labelled = teacher.read_frames() if teacher else []
        counts = [f"{len(frames.real)} real"]
        if pseudo_labelled:
            counts.append(f"{len(pseudo_labelled)} model-labelled")
        synthetic: SampleSource | None = None
        if frames.library and job.config.fresh_composites:
            library = InstrumentLibrary.read(frames.library.path)
            synthetic = CompositeSampler(library, pseudo_labelled, spec, directory)
            counts.append("newly composited")
        elif frames.synthetic:
            synthetic = SampleSet(frames.synthetic, spec, directory)
            counts.append(f"{len(frames.synthetic)} synthetic")
        logger.info(f"Training on {' and '.join(counts)} frames at {spec.size}.")
        return TrainingData(
            real=SampleSet(frames.real, spec, directory),
            synthetic=synthetic,
            validation=SampleSet(frames.validation.frames, spec, directory),
            pseudo_labelled=SampleSet(pseudo_labelled, spec, directory),
            is_symmetric=frames.is_symmetric,
        )

    run_first_stage = teacher.run_stage if teacher else None
    return TrainingPlan(record, Budget(steps=default_steps), load_data, run_first_stage)


def get_default_steps(
    method: MethodSpec, frames: TrainingFrames, config: MethodConfig | None = None
) -> int:
    """Return the steps of a run on `frames` that was given no budget."""
    method_class = method.load_method_class()
    steps = method_class.get_default_steps(len(frames.real), config or method.config_class())
    ratio = method_class.fixed_scene_step_ratio
    return math.ceil(ratio * steps) if ratio != 1 and is_fixed_scene(frames.real) else steps


def _create_teacher(
    job: TrainingJob,
    frames: TrainingFrames,
    size: int | str | None,
    sources: Sequence[str],
    default_steps: int,
) -> Teacher:
    """Given `steps` below the student's default, the teacher gets that fraction of its own."""
    method = get_teacher_method()
    steps = None
    if job.budget.steps:
        fraction = min(1, job.budget.steps / default_steps)
        steps = math.ceil(fraction * get_default_steps(method, frames))
    labelled = replace(frames, unlabelled=[])
    size = size if job.method == method else None
    return Teacher(
        job,
        frames.real,
        frames.unlabelled,
        lambda teacher_job: create_training_plan(teacher_job, labelled, size, sources),
        steps,
    )
