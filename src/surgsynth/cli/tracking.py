"""The command that tracks tools and measures their motion."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import surgsynth
from surgsynth.cli.options import Device, Model, Out, RightOffset, Stereo, SwapEyes
from surgsynth.reports.result import Result


def track_tools(
    run: Model,
    video: Annotated[Path, Argument(help="One video file.")],
    out: Out,
    scale: Annotated[
        float | None,
        Option(metavar="MM", help="Millimetres per pixel. By default, lengths are in pixels."),
    ] = None,
    confidence: Annotated[float, Option(metavar="C", help="Confidence threshold.")] = 0.25,
    max_per_class: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Maximum tools per class in a frame; 0 is no limit, and 1 gives one track per "
            "class. By default 1 for a class that occurs at most once per training frame.",
        ),
    ] = None,
    max_gap: Annotated[
        float, Option(metavar="SECONDS", help="The longest gap in a track that is filled.")
    ] = 0.5,
    cutoff: Annotated[
        float, Option(metavar="HZ", help="The smoother's highest cutoff frequency.")
    ] = 6.0,
    idle_speed: Annotated[
        float | None,
        Option(
            metavar="SPEED",
            help="A slower tool is idle. In mm/s with --scale, otherwise px/s. "
            "By default 2% of the frame's diagonal per second.",
        ),
    ] = None,
    overlay: Annotated[
        bool, Option("--overlay", help="Draw trails on a copy of the video.")
    ] = False,
    stereo: Stereo = None,
    right: Annotated[Path | None, Option(metavar="FILE", help="The right view's video.")] = None,
    right_offset: RightOffset = 0,
    swap_eyes: SwapEyes = False,
    device: Device = "auto",
) -> Result:
    """Track the tools in a video, and measure their motion."""
    return surgsynth.track(
        run,
        video,
        out,
        scale=scale,
        confidence=confidence,
        max_per_class=max_per_class,
        max_gap=max_gap,
        cutoff=cutoff,
        idle_speed=idle_speed,
        overlay=overlay,
        stereo=stereo,
        right=right,
        right_offset=right_offset,
        swap_eyes=swap_eyes,
        device=device,
    )
