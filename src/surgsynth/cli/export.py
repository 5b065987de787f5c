"""`surgsynth export`"""

from pathlib import Path
from typing import Annotated

from typer import Option

import surgsynth
from surgsynth.cli.options import Model
from surgsynth.reports.result import Result


def export_model(
    run: Model, out: Annotated[Path, Option(metavar="FILE.onnx", help="A new file.")]
) -> Result:
    """Export a model to ONNX, and verify its output against PyTorch."""
    return surgsynth.export(run, out)
