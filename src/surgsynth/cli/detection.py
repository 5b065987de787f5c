"""Commands that train, run and evaluate detectors, and augment their training data."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import surgsynth
from surgsynth.cli.options import (
    Config,
    Device,
    Every,
    Inputs,
    KeepText,
    Minutes,
    Model,
    Out,
    Report,
    RunOut,
    Seed,
    StartFrom,
    Steps,
    Stereo,
    TrainingSize,
)
from surgsynth.reports.result import Result

LabelledData = Annotated[Path, Argument(help="A YOLO, VOC or COCO dataset.")]
MethodName = Annotated[
    str,
    Option(
        metavar="fast|dinov2|yolov5n",
        help="fast: real-time. dinov2: accurate. yolov5n: as in Torkamani-Azar et al.",
    ),
]
EvaluationSplit = Annotated[
    str | None, Option(metavar="NAME", help="The evaluation split. By default test, else val.")
]


def train_detection(
    data: LabelledData,
    out: RunOut,
    method: MethodName = "fast",
    synthetic: Annotated[
        Path | None,
        Option(metavar="DIR", help="Labelled synthetic frames, for part of each batch."),
    ] = None,
    unlabelled: Annotated[
        Path | None,
        Option(metavar="INPUT", help="A video or directory for a dinov2 teacher to label."),
    ] = None,
    start_from: StartFrom = None,
    size: TrainingSize = None,
    minutes: Minutes = None,
    steps: Steps = None,
    config: Config = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> Result:
    """Train a detector on DATA's training split."""
    started = time.monotonic()  # the import of PyTorch counts against --minutes
    return surgsynth.train_detection(
        data,
        out,
        method=method,
        synthetic=synthetic,
        unlabelled=unlabelled,
        start_from=start_from,
        size=size,
        minutes=minutes,
        steps=steps,
        config=config,
        seed=seed,
        device=device,
        started=started,
    )


def detect_tools(
    run: Model,
    inputs: Inputs,
    out: Out,
    confidence: Annotated[float, Option(metavar="C", help="Confidence threshold.")] = 0.25,
    iou: Annotated[
        float | None,
        Option(
            "--iou",
            metavar="T",
            help="IoU threshold for non-maximum suppression. By default the method's.",
        ),
    ] = None,
    max_per_class: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Maximum boxes per class in a frame; 0 is no limit. "
            "By default 1 for a class that occurs at most once per training frame.",
        ),
    ] = None,
    every: Every = 0,
    labels: Annotated[
        list[str] | None,
        Option(metavar="yolo|voc|coco", help="Also write the detections as labels."),
    ] = None,
    overlay: Annotated[
        bool, Option("--overlay", help="Also draw the boxes on a copy of each input.")
    ] = False,
    stereo: Stereo = None,
    device: Device = "auto",
) -> Result:
    """Detect tools in images and videos."""
    return surgsynth.detect(
        run,
        inputs,
        out,
        confidence=confidence,
        iou=iou,
        max_per_class=max_per_class,
        every=every,
        labels=labels or (),
        overlay=overlay,
        stereo=stereo,
        device=device,
    )


def evaluate_detection(
    run: Model,
    data: LabelledData,
    split: EvaluationSplit = None,
    out: Report = None,
    device: Device = "auto",
) -> Result:
    """Compute a detector's average precision and tip error."""
    return surgsynth.evaluate_detection(run, data, split=split, out=out, device=device)


def segment_instruments(
    data: LabelledData,
    out: Out,
    split: Annotated[str | None, Option(metavar="NAME", help="Only this split.")] = None,
    keep_text: KeepText = False,
    device: Device = "auto",
) -> Result:
    """Write a SAM 2 mask of the instrument in each box, as YOLO polygons and COCO."""
    return surgsynth.segment(data, out, split=split, keep_text=keep_text, device=device)


def augment_dataset(
    data: LabelledData,
    out: Out,
    unlabelled: Annotated[
        Path | None,
        Option(metavar="INPUT", help="Additional unlabelled frames: a video or a directory."),
    ] = None,
    count: Annotated[
        int | None, Option(metavar="N", help="Number of frames. By default 2,000, if time allows.")
    ] = None,
    size: TrainingSize = None,
    mirror: Annotated[
        str,
        Option(metavar="CLASSES", help="Classes to mirror: auto, all, none, or names with commas."),
    ] = "auto",
    rotate: Annotated[
        str, Option(metavar="CLASSES", help="Classes to rotate by any angle, as for --mirror.")
    ] = "auto",
    check: Annotated[bool, Option(help="Run the ablation.")] = True,
    keep_text: KeepText = False,
    minutes: Annotated[
        float, Option(metavar="M", help="Wall-clock budget. The ablation uses most of it.")
    ] = 20,
    seed: Seed = 0,
    device: Device = "auto",
) -> Result:
    """Synthesize labelled frames by copy-paste. An ablation then measures their effect."""
    started = time.monotonic()
    return surgsynth.augment(
        data,
        out,
        unlabelled=unlabelled,
        count=count,
        size=size,
        mirror=mirror,
        rotate=rotate,
        check=check,
        keep_text=keep_text,
        minutes=minutes,
        seed=seed,
        device=device,
        started=started,
    )


def compare_detectors(
    data: LabelledData,
    synthetic: Annotated[Path, Option(metavar="DIR", help="Labelled synthetic frames.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new directory, or one to resume.")],
    method: MethodName = "fast",
    unlabelled: Annotated[
        Path | None,
        Option(metavar="INPUT", help="Add an arm with a teacher and these unlabelled frames."),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Number of detectors in each arm.")] = 5,
    size: TrainingSize = None,
    steps: Annotated[int | None, Option(metavar="N", help="Training steps per detector.")] = None,
    equal_epochs: Annotated[
        bool,
        Option(
            "--equal-epochs", help="Equalize epochs instead of steps, as in Torkamani-Azar et al."
        ),
    ] = False,
    split: EvaluationSplit = None,
    config: Config = None,
    seed: Annotated[int, Option(metavar="N", help="The first seed.")] = 0,
    device: Device = "auto",
) -> Result:
    """Test whether synthetic frames improve a detector. Both arms get equal training steps."""
    return surgsynth.compare(
        data,
        synthetic,
        out,
        method=method,
        unlabelled=unlabelled,
        seeds=seeds,
        size=size,
        steps=steps,
        equal_epochs=equal_epochs,
        split=split,
        config=config,
        seed=seed,
        device=device,
    )
