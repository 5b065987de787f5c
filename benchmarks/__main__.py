"""Each module in `NAMES` defines the Typer command `run_benchmark`."""

import sys
from importlib import import_module

from typer import Typer

from surgsynth.cli.allocator import retain_freed_memory

NAMES = (
    *("speed", "synthesis", "detection", "gain", "labels", "preparing", "curation", "masking"),
    *("translation", "stereo", "restyling", "latency", "labelling", "tracking"),
    *("stylegan", "table2", "memorisation", "reading", "commands"),
)

app = Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.callback()(lambda: None)  # without a callback, Typer drops the name of a single command
# Import only the requested benchmark, so that `speed` runs on a GPU server without PyAV.
for name in [name for name in NAMES if name in sys.argv[1:2]] or NAMES:
    app.command(name)(import_module(f"benchmarks.{name}").run_benchmark)
retain_freed_memory()  # as the command line does
app(prog_name="python -m benchmarks")
