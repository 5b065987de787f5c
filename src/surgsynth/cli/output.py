"""The command class that prints results, log messages and errors for every command."""

import dataclasses
import errno
import json
import logging
import os
import signal
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Annotated, Any, NoReturn

from typer import Exit, Option, Typer, echo
from typer.core import TyperCommand
from typer.main import get_command

from surgsynth.cli.parameter_names import ParameterRewriter, is_option
from surgsynth.errors import Interrupted, SurgsynthError


def _create_json_option() -> Any:
    """Build `--json` from a signature, which is Typer's only public way to declare an option."""
    template = Typer(add_completion=False)

    @template.command()
    def declare_option(
        as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    ) -> None: ...

    return get_command(template).params[0]


_JSON_OPTION = _create_json_option()


class ApiCommand(TyperCommand):
    """A command whose callback returns a `Result`, or a context manager that runs a server."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for parameter in self.params:
            if not is_option(parameter):
                parameter.metavar = parameter.metavar or str(parameter.name).upper()
        self.params.append(_JSON_OPTION)

    def invoke(self, ctx: Any) -> None:
        from surgsynth.utils.logging import log_to_console  # Rich would slow down --help

        as_json = ctx.params.pop("as_json")
        rewriter = ParameterRewriter(ctx.find_root().command, self)

        def print_result(result: Any, suffix: str = "") -> None:
            if os.environ.get("RANK", "0") != "0":  # under torchrun, only rank 0 prints
                return
            if as_json:
                echo(json.dumps(dataclasses.asdict(result), default=str))
            else:
                echo(rewriter.rewrite_message(result.summary()) + suffix)

        with _exit_on_user_error(rewriter), log_to_console(_MessageFormatter(rewriter)):
            result = super().invoke(ctx)
            if not isinstance(result, AbstractContextManager):
                print_result(result)
                return
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt), result as server:
                print_result(server, " Ctrl-C stops it.")
                while True:
                    time.sleep(60)


class _MessageFormatter(logging.Formatter):
    def __init__(self, rewriter: ParameterRewriter) -> None:
        super().__init__()
        self._rewriter = rewriter

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.title()}: " if record.levelno >= logging.WARNING else ""
        return prefix + self._rewriter.rewrite_message(super().format(record))


@contextmanager
def _exit_on_user_error(rewriter: ParameterRewriter) -> Iterator[None]:
    """Report errors that a user can fix as a message and an exit status. Bugs keep a traceback."""

    def exit_with_message(message: str, status: int = 1) -> NoReturn:
        echo(rewriter.rewrite_message(message), err=True)
        raise Exit(status)

    try:
        yield
    except Interrupted as interruption:
        exit_with_message(str(interruption), 128 + interruption.signal)
    except SurgsynthError as error:
        exit_with_message(f"Error: {error}")
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        location = f" ({error.filename})" if error.filename else ""
        hint = "Free some disk space and repeat the command." if is_disk_full else "Check the path."
        exit_with_message(f"Error: {error.strerror or error}{location}. {hint}")
