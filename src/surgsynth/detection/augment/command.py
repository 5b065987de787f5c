"""The stages of `augment`, and the division of its time budget among them."""

import math
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from surgsynth.core.geometry import center_crop_boxes
from surgsynth.core.size import resolve_training_size
from surgsynth.data.dataset import open_dataset
from surgsynth.data.labelled_frames import list_box_classes
from surgsynth.detection.augment.ablation import AblationRunner
from surgsynth.detection.augment.pseudo_labels import predict_pseudo_labels
from surgsynth.detection.augment.report import AugmentationResult, write_augmentation_report
from surgsynth.detection.augment.sources import (
    ClassSelection,
    LibraryBuilder,
    parse_class_selection,
)
from surgsynth.detection.augment.writer import CopyPasteWriter
from surgsynth.detection.experiment import Experiment, compare_map50
from surgsynth.detection.plan import TrainingFrames
from surgsynth.detection.unlabelled import open_unlabelled
from surgsynth.errors import DataError
from surgsynth.models.registry import get_method
from surgsynth.runtime.device import Runtime
from surgsynth.segmentation.segmenter import InstrumentSegmenter
from surgsynth.training.budget import Budget
from surgsynth.utils.filesystem import PathLike, require_empty, stage_directory
from surgsynth.utils.logging import get_logger
from surgsynth.utils.seeds import check_count, check_seed

logger = get_logger(__name__)

DEFAULT_COUNT = 2000
MAX_WRITING_FRACTION = 0.15
"""The fraction of `minutes` that writing one set of frames may take, unless `count` is given."""
MAX_SEGMENTATION_FRACTION = 0.3
UNCHECKED_SEGMENTATION_FRACTION = 0.75
"""The fraction of `minutes` that segmentation may take: with `check`, and without."""
FINALIZATION_SECONDS = 2
"""Reserved from `minutes` for writing the labels and the report."""
NO_VALIDATION_NOTE = (
    "The dataset has no validation frames to score. surgsynth prepare creates the splits."
)
NO_TIME_NOTE = "No time was left to train detectors for enough steps. Increase `minutes`."


def augment(
    data: PathLike,
    out: PathLike,
    *,
    unlabelled: PathLike | None = None,
    count: int | None = None,
    size: int | str | None = None,
    mirror: ClassSelection = "auto",
    rotate: ClassSelection = "auto",
    check: bool = True,
    keep_text: bool = False,
    minutes: float = 20,
    seed: int = 0,
    device: str = "auto",
    started: float | None = None,
) -> AugmentationResult:
    """Write labelled copy-paste frames to `out/synthetic`, and test whether they help a detector.

    The frames consist of real pixels, so they are still patient data.

    Args:
        data: A labelled dataset. Its train split is the source, and its val split is scored.
        out: A new or empty output directory.
        unlabelled: A video or directory of further frames to paste into, which
            detectors pseudo-label.
        count: The number of frames. The default is 2,000, or as many as time allows.
        size: The output size: the longer side in pixels, or "WIDTHxHEIGHT".
        mirror: The classes that may be mirrored: "all", "none" or their names. "auto" selects
            those that are not defined by their side, as a left and a right hand are.
        rotate: The same for rotation by any angle. "auto" selects none on a fixed rig.
        check: Whether to train detectors with and without the frames, and compare them.
        keep_text: Whether to leave burned-in text in the source frames unmasked.
        minutes: The wall-clock budget. Training the detectors takes most of it.
        seed: Seeds the frames and the detectors.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        started: The `time.monotonic()` value from which `minutes` counts. The default is now.

    Returns:
        The paths of the frames and the report, and the comparison with real frames alone.
    """
    start_time = time.monotonic() if started is None else started
    deadline = start_time + 60 * minutes - FINALIZATION_SECONDS
    Budget(minutes)  # validates `minutes`
    check_seed(seed)
    check_count(DEFAULT_COUNT if count is None else count)
    require_empty(Path(out))
    runtime = Runtime.create(device)
    dataset = open_dataset(data)
    logger.info(dataset.describe())
    frames = TrainingFrames.from_datasets(dataset)
    writer = _create_writer(frames, size, seed, keep_text)
    candidates, notes = ([], []) if unlabelled is None else open_unlabelled(unlabelled, dataset)
    selections = {
        "mirrored": parse_class_selection(mirror, dataset.classes, "mirror"),
        "rotated": parse_class_selection(rotate, dataset.classes, "rotate"),
    }
    report = Path(out) / "report.html"

    with stage_directory(Path(out)) as directory, TemporaryDirectory(dir=directory) as scratch:
        fraction = (
            MAX_SEGMENTATION_FRACTION if check or candidates else UNCHECKED_SEGMENTATION_FRACTION
        )
        segmentation_deadline = start_time + fraction * 60 * minutes
        library = writer.sources.build_library(InstrumentSegmenter(runtime), segmentation_deadline)
        overrides = {name: value for name, value in selections.items() if value is not None}
        library = replace(library, rules=library.rules.model_copy(update=overrides))
        notes += writer.sources.notes

        frame_directory = directory / "synthetic"
        writing_start = time.monotonic()
        timeout = deadline - writing_start if count else MAX_WRITING_FRACTION * 60 * minutes
        synthetic = writer.write_frames(
            frame_directory, library, count or DEFAULT_COUNT, timeout, requires_count=bool(count)
        )
        if count and len(synthetic) < count:
            notes.append(f"`minutes` allowed only {len(synthetic)} of `count={count}` frames.")
        writing_seconds = time.monotonic() - writing_start
        if candidates:  # reserve time for a second set, and as much again for pseudo-labelling
            deadline -= 2 * writing_seconds

        method = get_method("detection", "fast")
        experiment = Experiment(Path(scratch), method, size, device, {"reviews": 1})
        ablation = AblationRunner(experiment, frames, seed)
        # The ablation decodes every frame several times, which takes about as long as writing.
        has_time = deadline - time.monotonic() > writing_seconds
        validation = ablation.ground_truth if check and has_time else frames.validation
        can_score = check and validation.has_boxes
        if check and not can_score:
            notes += [NO_VALIDATION_NOTE, *validation.warnings]
        arm_count = 2 * can_score + bool(candidates)
        if arm_count and not (
            has_time and ablation.calibrate_steps(deadline, arm_count, frame_directory)
        ):
            can_score = False
            candidates = []
            notes.append(NO_TIME_NOTE)
        comparison = None
        if can_score:
            comparison = ablation.compare_with_real("augmented", frame_directory, report)

        pseudo_labelled = []
        unlabelled_gain = None
        if candidates:
            ensemble = ablation.load_ensemble(runtime)
            pseudo_labelled = predict_pseudo_labels(candidates, ensemble, runtime)
        if pseudo_labelled:
            frame_directory.rename(Path(scratch) / "from-labelled")
            library = writer.sources.add_hosts(library, pseudo_labelled)
            synthetic = writer.write_frames(frame_directory, library, len(synthetic), math.inf)
        if pseudo_labelled and comparison:
            comparison = ablation.compare_with_real("unlabelled", frame_directory, report)
            arms = ablation.scores["augmented"], ablation.scores["unlabelled"]
            unlabelled_gain = compare_map50(*arms, validation.frames)
        if unlabelled is not None:
            notes.append(
                f"{len(pseudo_labelled)} unlabelled frames are used, with model-labelled boxes."
            )

        result = AugmentationResult(
            synthetic=Path(out) / "synthetic",
            report=report,
            count=len(synthetic),
            size=writer.size,
            model_labelled=len(pseudo_labelled),
            notes=notes,
            mirrored=library.rules.mirrored,
            rotated=library.rules.rotated,
            check=comparison,
            unlabelled_gain=unlabelled_gain,
            masked_text=writer.sources.mask_log.entries,
        )
        write_augmentation_report(directory, result, synthetic, writer.class_names)
    return result


def _create_writer(
    frames: TrainingFrames, size: int | str | None, seed: int, keep_text: bool
) -> CopyPasteWriter:
    # YOLO labels cannot mark an ignored region, so it would become background in a composite.
    sources = [frame for frame in frames.real if not frame.ignored_boxes]
    if not any(frame.boxes for frame in sources):
        raise DataError(
            f"Every training frame of {frames.dataset.root} with boxes also has an ignored region "
            "(VOC difficult, COCO iscrowd). Label some frames completely to use them as sources."
        )
    output_size = resolve_training_size(size, [frame.size for frame in frames.real])
    boxes = [center_crop_boxes(frame, output_size) for frame in sources]
    class_names = list_box_classes(frames.dataset, boxes)
    return CopyPasteWriter(
        LibraryBuilder(sources, output_size, keep_text), class_names, output_size, seed
    )
