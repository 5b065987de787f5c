"""The `surgsynth study` commands."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import surgsynth
from surgsynth.cli.options import Host, KeepText, Out, Port, Seed, Stereo, SwapEyes
from surgsynth.reports.result import Result

Study = Annotated[Path, Argument(help="A study directory.")]


def create_study(
    synthetic: Annotated[
        list[str],
        Option(metavar="[NAME=]PATH", help="One method's frames or clips. Repeat for each method."),
    ],
    out: Out,
    real: Annotated[
        Path | None, Option(metavar="PATH", help="Real frames or clips, as controls or warm-ups.")
    ] = None,
    readers: Annotated[
        str,
        Option(metavar="N", help="Readers in each group, or counts such as experts=3,students=5."),
    ] = "2",
    protocol: Annotated[
        str,
        Option(
            metavar="microscope|stereo|FILE",
            help="The questions of Torkamani-Azar et al., of Engelhardt et al., or in a file.",
        ),
    ] = "microscope",
    key: Annotated[
        Path | None, Option(metavar="FILE", help="A table of each scene's correct answers.")
    ] = None,
    items: Annotated[
        int | None, Option(metavar="N", help="Sample at most N items from each source.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="N|WxH", help="Item size. By default the smallest source's.")
    ] = None,
    stereo: Stereo = None,
    swap_eyes: SwapEyes = False,
    keep_text: KeepText = False,
    seed: Seed = 0,
) -> Result:
    """Create a blinded study, with a link for each reader."""
    return surgsynth.create_study(
        synthetic,
        out,
        real=real,
        readers=readers,
        protocol=protocol,
        key=key,
        items=items,
        size=size,
        stereo=stereo,
        swap_eyes=swap_eyes,
        keep_text=keep_text,
        seed=seed,
    )


def serve_study(
    study: Study, host: Host = "127.0.0.1", port: Port = 8700
) -> AbstractContextManager[object]:
    """Serve the readers' pages, and record their answers, until Ctrl-C."""
    return surgsynth.serve_study(study, host=host, port=port)


def import_answers(
    study: Study,
    table: Annotated[
        Path, Argument(help="A CSV or .xlsx table, such as the completed answer_sheet.csv.")
    ],
    replace: Annotated[
        bool, Option("--replace", help="Overwrite answers that are already recorded.")
    ] = False,
) -> Result:
    """Import answers that were collected on paper."""
    return surgsynth.import_answers(study, table, replace=replace)


def report_study(
    study: Study,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="A new directory. By default STUDY/report is replaced."),
    ] = None,
) -> Result:
    """Compute statistics from the recorded answers, as HTML, JSON and CSV."""
    return surgsynth.report_study(study, out=out)
