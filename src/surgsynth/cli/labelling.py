"""`surgsynth label`"""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import surgsynth
from surgsynth.cli.options import Device, Host, Port, Seed


def label_dataset(
    dataset: Annotated[Path, Argument(help="A prepared dataset, or a directory of images.")],
    classes: Annotated[
        str, Option(metavar="NAMES", help="Comma-separated classes to add. The page can add them.")
    ] = "",
    model: Annotated[
        Path | None, Option(metavar="RUN", help="A detector that proposes boxes from the start.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 8800,
    device: Device = "auto",
    seed: Seed = 0,
) -> AbstractContextManager[object]:
    """Draw boxes in a browser, while a detector learns to propose them, until Ctrl-C."""
    return surgsynth.label(
        dataset, classes=classes, model=model, host=host, port=port, device=device, seed=seed
    )
