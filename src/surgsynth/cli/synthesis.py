"""Commands that train, sample and evaluate image generators."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import surgsynth
from surgsynth.cli.options import (
    Config,
    Device,
    KeepText,
    Minutes,
    Model,
    Out,
    Report,
    RunOut,
    Seed,
    StartFrom,
    Steps,
    TrainingSize,
)
from surgsynth.reports.result import Result


def train_synthesis(
    data: Annotated[Path, Argument(help="An image directory, or a YOLO, VOC or COCO dataset.")],
    out: RunOut,
    method: Annotated[
        str,
        Option(
            metavar="fast|diffaugment|ada",
            help="fast: latent diffusion. diffaugment, ada: StyleGAN2, as in Torkamani-Azar et al.",
        ),
    ] = "fast",
    condition: Annotated[
        str,
        Option(
            metavar="none|class|boxes",
            help="class: condition on the subdirectory, or on whether a frame has boxes. "
            "boxes: condition on bounding boxes, so that generated frames are labelled.",
        ),
    ] = "none",
    start_from: StartFrom = None,
    size: TrainingSize = None,
    keep_text: KeepText = False,
    minutes: Minutes = None,
    steps: Steps = None,
    config: Config = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> Result:
    """Train an image generator on DATA's training split."""
    started = time.monotonic()  # the import of PyTorch counts against --minutes
    return surgsynth.train_synthesis(
        data,
        out,
        method=method,
        condition=condition,
        start_from=start_from,
        size=size,
        keep_text=keep_text,
        minutes=minutes,
        steps=steps,
        config=config,
        seed=seed,
        device=device,
        started=started,
    )


def generate_frames(
    run: Model,
    out: Out,
    count: Annotated[
        int | None, Option(metavar="N", help="Number of frames. By default 100.")
    ] = None,
    seed: Seed = 0,
    seeds: Annotated[
        str | None,
        Option(metavar="LIST", help="Generate the frames with these seeds, such as 3,17,40-45."),
    ] = None,
    category: Annotated[
        str | None,
        Option(
            "--class",
            metavar="NAME",
            help="Generate one class. By default all, at their training frequencies.",
        ),
    ] = None,
    layouts: Annotated[
        Path | None,
        Option(metavar="DIR", help="Condition on these boxes: a dataset, or YOLO label files."),
    ] = None,
    truncation: Annotated[
        float, Option(metavar="T", help="Values below 1 trade diversity for fidelity.")
    ] = 1.0,
    real: Annotated[
        list[Path] | None,
        Option(
            metavar="DIR",
            help="Current location of the training frames. The near-copy check needs all of them.",
        ),
    ] = None,
    keep_copies: Annotated[
        bool,
        Option(
            "--keep-copies", help="Skip the near-copy check. Samples may reproduce training frames."
        ),
    ] = False,
    device: Device = "auto",
) -> Result:
    """Sample frames from a trained generator."""
    return surgsynth.generate(
        run,
        out,
        count=count,
        seed=seed,
        seeds=seeds,
        category=category,
        layouts=layouts,
        truncation=truncation,
        real=real or (),
        keep_copies=keep_copies,
        device=device,
    )


def evaluate_images(
    real: Annotated[Path, Argument(help="Real frames: a directory, or a dataset with splits.")],
    synthetic: Annotated[list[Path], Argument(help="Synthetic frames. Several sets are compared.")],
    size: Annotated[
        str | None, Option(metavar="N|WxH", help="Evaluation size. By default SYNTHETIC's.")
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="REAL's reference split. By default test, else val."),
    ] = None,
    fid: Annotated[
        bool,
        Option("--fid", help="Also compute FID and KID. Downloads the Inception weights once."),
    ] = False,
    inception: Annotated[
        Path | None,
        Option(metavar="FILE", help="Compute FID and KID with these Inception weights."),
    ] = None,
    out: Report = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> Result:
    """Compute distribution distances to real frames, and check for memorization."""
    return surgsynth.evaluate_images(
        real,
        synthetic,
        size=size,
        split=split,
        fid=fid,
        inception=inception,
        out=out,
        seed=seed,
        device=device,
    )
