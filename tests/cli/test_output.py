"""Messages use the command line's spelling of parameters."""

import json
from dataclasses import dataclass

import pytest
from typer.main import get_command

import surgsynth
from surgsynth.cli.commands import app
from surgsynth.cli.parameter_names import ParameterRewriter
from surgsynth.errors import ParameterError
from surgsynth.reports.result import Result
from surgsynth.utils.logging import get_logger
from tests.helpers import invoke_command


@pytest.mark.parametrize(
    ("command_name", "message", "expected"),
    [
        ("generate", "Set `category` or `count`.", "Set --class or --count."),
        ("generate", "`keep_copies=True`", "--keep-copies"),
        ("generate", "`keep_copies=False`", "no --keep-copies"),
        ("generate", "`category='with tools'`", "--class 'with tools'"),
        ("generate", "`start_from`, `method='fast'`", "--from, --method fast"),
        ("generate", "`truncation=-0.5`", "--truncation -0.5"),
        ("generate", "`run`, `unknown`, `unknown=1`", "RUN, `unknown`, `unknown=1`"),
        ("compare", "`data`, `synthetic`, `size=64x48`", "DATA, --synthetic, --size 64x48"),
        ("detect", "`labels=['coco', 'voc']`", "--labels coco --labels voc"),
        ("detect", "`inputs=['a', 'b']`", "INPUT a b"),
        ("prepare", "`split=(70, 15, 15)`", "--split 70,15,15"),
        ("prepare", "`real`", "--real"),
        ("live", "`source`", "INPUT"),
    ],
)
def test_parameters_are_rewritten_as_options_and_arguments(command_name, message, expected):
    root = get_command(app)
    rewriter = ParameterRewriter(root, root.commands[command_name])
    assert rewriter.rewrite_message(message) == expected


@dataclass
class MessageResult(Result):
    message: str

    def get_summary_parts(self):
        return [self.message]


def test_logs_errors_and_summaries_are_rewritten_but_json_is_not(monkeypatch):
    def export(run, out):
        logger = get_logger("surgsynth.onnx_export")
        logger.info("Reading `run`.")
        logger.warning("Replacing `out`.")
        if run.name == "missing":
            raise ParameterError("`run` does not exist.")
        return MessageResult("Wrote `out`.")

    monkeypatch.setitem(vars(surgsynth), "export", export)
    result = invoke_command("export", "model", "--out=a.onnx")
    assert result.stdout == "Wrote --out.\n"
    assert result.stderr == "Reading RUN.\nWarning: Replacing --out.\n"

    result = invoke_command("export", "model", "--out=a.onnx", "--json")
    assert json.loads(result.stdout) == {"message": "Wrote `out`."}

    result = invoke_command("export", "missing", "--out=a.onnx")
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1] == "Error: RUN does not exist."
