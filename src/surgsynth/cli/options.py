"""Options and arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Out = Annotated[Path, Option(metavar="DIR", help="A new or empty output directory.")]
Seed = Annotated[int, Option(metavar="N", help="Random seed.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]

Model = Annotated[Path, Argument(help="A run directory or a model file.")]
Inputs = Annotated[
    list[Path], Argument(metavar="INPUT", help="Videos, images, or directories of either.")
]
Report = Annotated[Path | None, Option(metavar="DIR", help="Write report.html to this directory.")]
Every = Annotated[
    float, Option(metavar="SECONDS", help="Sampling interval for video. 0 reads every frame.")
]

TrainingSize = Annotated[
    str | None,
    Option(metavar="N|WxH", help="Longer side, or both. By default 256, or less for small frames."),
]
RunOut = Annotated[Path, Option(metavar="RUN", help="A new run directory, or one to resume.")]
Minutes = Annotated[
    float | None,
    Option(metavar="M", help="Wall-clock budget, summed over resumes. Each method has a default."),
]
Steps = Annotated[
    int | None,
    Option(metavar="N", help="Budget in training steps. On a CPU, such a run is deterministic."),
]
StartFrom = Annotated[
    Path | None, Option("--from", metavar="RUN", help="Fine-tune this run's model on new data.")
]
Config = Annotated[
    Path | None, Option(metavar="FILE", help="Hyperparameters, as TOML, YAML or JSON.")
]
KeepText = Annotated[
    bool, Option("--keep-text", help="Do not mask burned-in text, such as a patient's name.")
]

Host = Annotated[
    str, Option(metavar="ADDRESS", help="Bind address. Any other exposes the page to the network.")
]
Port = Annotated[int, Option(metavar="N", help="TCP port. 0 selects a free one.")]

Stereo = Annotated[
    str | None,
    Option(
        metavar="LAYOUT",
        help="side-by-side, half-side-by-side, top-bottom, half-top-bottom, rows, columns, "
        "checkerboard, tracks or mono. By default, the file's stereo tag.",
    ),
]
Right = Annotated[Path | None, Option(metavar="FILE", help="The right view's video or directory.")]
RightOffset = Annotated[
    float, Option(metavar="SECONDS", help="An event's time in the right file minus the left.")
]
SwapEyes = Annotated[bool, Option("--swap-eyes", help="The right view is stored first.")]
