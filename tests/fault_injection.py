"""Runs a command in a subprocess, with an injected SIGKILL or file size limit."""

import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import surgsynth

_CONTEXT = multiprocessing.get_context("forkserver")  # imports PyTorch only once
_CONTEXT.set_forkserver_preload(
    ["torch._dynamo", *{getattr(surgsynth, name).__module__ for name in surgsynth.__all__}]
)
_WRITE_EVENTS = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "shutil.rmtree"}


class FaultResult(NamedTuple):
    status: int
    stderr: str
    write_count: int
    """The number of file system writes that it started in its working directory."""


def run_with_fault(arguments, directory, kill_at=None, max_file_bytes=None):
    """Kill the command just before the write with index `kill_at`, and limit each file's size."""
    parent_end, child_end = _CONTEXT.Pipe()
    process = _CONTEXT.Process(
        target=_run_child,
        args=(arguments, directory, kill_at, max_file_bytes, child_end, dict(os.environ)),
    )
    process.start()
    child_end.close()
    with os.fdopen(os.dup(parent_end.fileno()), errors="replace") as stream:
        stderr = stream.read()
    process.join()
    return FaultResult(process.exitcode, stderr.replace("\0", ""), stderr.count("\0"))


def _run_child(arguments, directory, kill_at, max_file_bytes, pipe, environment):
    from surgsynth.cli.commands import app

    os.environ.update(environment)
    os.dup2(pipe.fileno(), 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.chdir(directory)
    write_count = 0

    def audit_event(event, event_arguments):
        nonlocal write_count
        if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
            os.write(2, f"Unexpected network access: {event_arguments}".encode())
            os._exit(99)
        is_write_open = event == "open" and event_arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (is_write_open or event in _WRITE_EVENTS) or isinstance(event_arguments[0], int):
            return
        if Path(os.fsdecode(event_arguments[0])).absolute().is_relative_to(directory):
            if kill_at is not None and write_count >= kill_at:  # two threads may count at once
                os.kill(os.getpid(), signal.SIGKILL)
            os.write(2, b"\0")  # the parent counts these bytes
            write_count += 1

    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    sys.addaudithook(audit_event)
    app(arguments, prog_name="surgsynth")
