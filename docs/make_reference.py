"""Generates reference.md from the commands, signatures and docstrings. `make docs` saves it."""

import inspect
import re
from typing import Any, get_args

from typer.main import get_command

import surgsynth
from surgsynth.cli.commands import app
from surgsynth.cli.parameter_names import is_option, iter_commands

INTRODUCTION = """\
# Reference

Every command takes `--help`. `--json` prints its result on stdout as one object, with the fields
listed below. Progress and warnings go to stderr. The exit status is 1 for an error that you can
fix, and 2 for an invalid option.

Every command has a function in `surgsynth`, whose parameters have the options' names and whose
result has the same fields. Paths are `str` or `Path`, and `config` may be a mapping. `live` and
`serve_study` are context managers. [Python-only API](#python-only-api) lists the rest of the
package, including its [errors](#errors).

| Shared option | Default | Meaning |
|---|---|---|
| `--seed N` | 0 | Random seed |
| `--device NAME` | auto | `cpu`, `cuda`, `cuda:N` or `mps` |
"""
PYTHON_INTRODUCTION = """\
## Python-only API

These names in `surgsynth` have no command. The [Python guide](python.md) has examples, and their
docstrings give each argument's shape and range.
"""
SHARED_PARAMETERS = ("seed", "device", "as_json")
MODEL_CLASSES = ("Detector", "ImageGenerator", "Translator")
OTHER_CALLABLES = ("open_dataset", "FrameDataset", "MethodSpec", "register_method")


def list_commands() -> list[tuple[str, Any]]:
    """Return each command with its path, such as "surgsynth study serve"."""
    return list(iter_commands(get_command(app)))


def get_api_function(command: Any) -> Any:
    """Return the public function that a command's callback calls."""
    source = inspect.getsource(command.callback)
    return getattr(surgsynth, re.findall(r"surgsynth\.(\w+)\(", source)[0])


def format_table(header: list[str], rows: list[list[object]]) -> str:
    def format_row(cells: list[Any]) -> str:
        return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([format_row(header), "|---" * len(header) + "|", *map(format_row, rows)])


def format_signature(name: str, function: Any) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def strip_period(text: str) -> str:
    return text if text.endswith(" et al.") else text.removesuffix(".")


def get_summary_line(documented: Any) -> str:
    return strip_period((inspect.getdoc(documented) or "").partition("\n")[0])


def format_command(path: str, command: Any) -> str:
    rows: list[list[object]] = []
    for parameter in command.params:
        if parameter.name in SHARED_PARAMETERS:
            continue
        words = [parameter.opts[0] if is_option(parameter) else None, parameter.metavar]
        spelling = " ".join(filter(None, words)) + ("..." if parameter.nargs < 0 else "")
        has_default = parameter.default is not None and parameter.default is not False
        default = "required" if parameter.required else parameter.default if has_default else ""
        rows.append([f"`{spelling}`", default, strip_period(parameter.help)])
    function = get_api_function(command)
    annotation = inspect.signature(function).return_annotation
    result_class, *_ = get_args(annotation) or [annotation]  # a server is an Iterator[Result]
    fields = ", ".join(f"`{name}`" for name in result_class.__dataclass_fields__)
    return (
        f"## {path.removeprefix('surgsynth ')}\n\n{command.help}\n\n"
        f"{format_table(['Argument', 'Default', 'Meaning'], rows)}\n\n"
        f"{format_signature(function.__name__, function)}\nreturns {fields}.\n"
    )


def format_python_api() -> str:
    def describe_callable(name: str, function: Any) -> list[object]:
        return [format_signature(name, function), get_summary_line(function)]

    rows = [describe_callable("load_model", surgsynth.load_model)]
    for class_name in MODEL_CLASSES:
        model_class = getattr(surgsynth, class_name)
        rows.append([f"`{class_name}`", get_summary_line(model_class)])
        for name, member in vars(model_class).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                rows.append(describe_callable(f"{class_name}.{name}", member))
    rows += [describe_callable(name, getattr(surgsynth, name)) for name in OTHER_CALLABLES]
    return f"{PYTHON_INTRODUCTION}\n{format_table(['Name', 'Description'], rows)}\n"


def format_errors() -> str:
    exports = [getattr(surgsynth, name) for name in surgsynth.__all__]
    errors = [item for item in exports if inspect.isclass(item) and issubclass(item, BaseException)]
    rows: list[list[object]] = []
    for error in sorted(errors, key=lambda error: error is not surgsynth.SurgsynthError):
        bases = ", ".join(f"`{base.__name__}`" for base in error.__bases__)
        rows.append([f"`{error.__name__}`", bases, get_summary_line(error)])
    return f"## Errors\n\n{format_table(['Class', 'Inherits from', 'Meaning'], rows)}\n"


def build_reference() -> str:
    commands = [format_command(path, command) for path, command in list_commands()]
    return "\n".join([INTRODUCTION, *commands, format_python_api(), format_errors()])


if __name__ == "__main__":
    print(build_reference(), end="")
