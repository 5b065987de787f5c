"""`surgsynth demo`"""

from typing import Annotated

from typer import Option

import surgsynth
from surgsynth.cli.options import Device, Out, Seed
from surgsynth.reports.result import Result


def run_demo(
    out: Out,
    minutes: Annotated[
        float,
        Option(
            metavar="M", help="The generator's training budget. The demo takes about twice this."
        ),
    ] = 2,
    seed: Seed = 0,
    device: Device = "auto",
) -> Result:
    """Run the whole pipeline on a built-in procedural scene."""
    return surgsynth.demo(out, minutes=minutes, seed=seed, device=device)
