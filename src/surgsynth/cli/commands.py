"""The command tree. No module in this package may import PyTorch until a command runs."""

from typing import Annotated

from typer import Exit, Option, Typer, echo

from surgsynth.cli import (
    demo,
    detection,
    export,
    labelling,
    prepare,
    study,
    synthesis,
    tracking,
    translation,
)
from surgsynth.cli.output import ApiCommand

app = Typer(
    help="Synthetic data, tool detectors and phantom-to-surgery translation from surgical video.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
train_group = Typer(no_args_is_help=True, help="Train a model. Repeat the command to resume it.")
evaluate_group = Typer(no_args_is_help=True, help="Compute metrics against real frames.")
study_group = Typer(no_args_is_help=True, help="Run a blinded reader study in the browser.")
app.add_typer(train_group, name="train")
app.add_typer(evaluate_group, name="evaluate")
app.add_typer(study_group, name="study")

for group, name, callback in (
    (app, "demo", demo.run_demo),
    (app, "prepare", prepare.prepare_dataset),
    (app, "generate", synthesis.generate_frames),
    (app, "detect", detection.detect_tools),
    (app, "label", labelling.label_dataset),
    (app, "track", tracking.track_tools),
    (app, "segment", detection.segment_instruments),
    (app, "augment", detection.augment_dataset),
    (app, "compare", detection.compare_detectors),
    (app, "translate", translation.translate_files),
    (app, "live", translation.serve_live),
    (app, "export", export.export_model),
    (train_group, "synthesis", synthesis.train_synthesis),
    (train_group, "detection", detection.train_detection),
    (train_group, "translation", translation.train_translation),
    (evaluate_group, "images", synthesis.evaluate_images),
    (evaluate_group, "detection", detection.evaluate_detection),
    (evaluate_group, "translation", translation.evaluate_translation),
    (study_group, "create", study.create_study),
    (study_group, "serve", study.serve_study),
    (study_group, "import", study.import_answers),
    (study_group, "report", study.report_study),
):
    group.command(name, cls=ApiCommand)(callback)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        echo(f"surgsynth {version('surgsynth')}")
        raise Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None: ...
