"""Rewrites the Python parameters in a message as the options and arguments of a command."""

import ast
import re
import shlex
from collections.abc import Iterator
from typing import Any

_PARAMETER_PATTERN = re.compile(r"`(\w+)(?:=([^`]+))?`")


def iter_commands(command: Any, path: str = "surgsynth") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of a Typer command tree with its path, such as "surgsynth study serve"."""
    if not hasattr(command, "commands"):
        yield path, command
        return
    for name, subcommand in command.commands.items():
        yield from iter_commands(subcommand, f"{path} {name}")


def is_option(parameter: Any) -> bool:
    return parameter.param_type_name == "option"


class ParameterRewriter:
    """Turns `size` into --size, `method='fast'` into --method fast, and `data` into DATA.

    A name is looked up in the running command, then in the options of all commands, and then in
    their arguments. Unknown names are left as they are.
    """

    def __init__(self, root: Any, running_command: Any) -> None:
        parameters = [
            parameter for _, command in iter_commands(root) for parameter in command.params
        ]
        by_priority = [*sorted(parameters, key=is_option), *running_command.params]
        self._parameters = {parameter.name: parameter for parameter in by_priority}

    def rewrite_message(self, message: str) -> str:
        return _PARAMETER_PATTERN.sub(self._rewrite_match, message)

    def _rewrite_match(self, match: re.Match[str]) -> str:
        name, value_text = match.groups()
        parameter = self._parameters.get(name)
        if parameter is None:
            return match[0]
        spelling = parameter.opts[0] if is_option(parameter) else parameter.metavar
        if value_text is None:
            return spelling
        try:
            value = ast.literal_eval(value_text)
        except (ValueError, TypeError, SyntaxError):
            return f"{spelling} {value_text}"
        if value is True:
            return spelling
        if value is False or value is None:
            return f"no {spelling}"
        items = value if isinstance(value, list | tuple) else [value]
        words = [shlex.quote(str(item)) for item in items]
        separator = f" {spelling} " if parameter.multiple else " " if parameter.nargs < 0 else ","
        return f"{spelling} {separator.join(words)}"
