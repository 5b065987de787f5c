"""Wall-clock time and peak memory of a subprocess."""

import json
import resource
import subprocess
import sys
import time
from typing import Any, NamedTuple


class ProcessResult(NamedTuple):
    result: Any
    seconds: float
    gigabytes: float
    """Peak resident memory."""


def run_python(*arguments: object) -> ProcessResult:
    """Run through this small script, because a child inherits its parent's peak memory count."""
    command = [sys.executable, __file__, *map(str, arguments)]
    process = subprocess.run(command, stdout=subprocess.PIPE)
    if process.returncode:
        sys.exit(process.returncode)
    return ProcessResult(*map(json.loads, process.stdout.splitlines()))


def run_command(*arguments: object) -> ProcessResult:
    return run_python("-m", "surgsynth", *arguments, "--json")


if __name__ == "__main__":
    start_time = time.perf_counter()
    status = subprocess.call([sys.executable, *sys.argv[1:]])
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    print(time.perf_counter() - start_time)
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * bytes_per_unit / 1e9)
    sys.exit(status)
