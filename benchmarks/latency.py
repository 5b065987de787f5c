"""The live page's frame rate and latency, in headless Chromium on the server's cores."""

import shutil
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Browser, sync_playwright

from benchmarks.measuring import print_table
from benchmarks.restyling import FULL_HD, NETWORK_SIZES, write_full_hd_video
from surgsynth import live
from surgsynth.runtime.device import Runtime

WARM_UP_SECONDS = 3
SAMPLE_SECONDS = 2
"""The page's metrics cover this long."""
SAMPLE_COUNT = 3
MODES = ("rows", "side-by-side", "mono")


def run_benchmark(run: Path, video: Path, device: str = "auto") -> None:
    """Show a side-by-side VIDEO on a full-HD page, with each view upsampled to full HD."""
    rows = [["--size", "Mode", "Frames/s", "Latency, ms"]]
    with TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        source = write_full_hd_video(video, Path(directory))
        for size in NETWORK_SIZES:
            with live(run, source, size=size, port=0, device=device) as server:
                rows += [
                    [str(size), mode, *_measure_page(browser, f"{server.url}?mode={mode}")]
                    for mode in MODES
                ]
    print_table(Runtime.create(device), rows)


def _measure_page(browser: Browser, url: str) -> list[str]:
    """Return the medians of the frame rate and the latency that the page shows."""
    with browser.new_page(viewport={"width": FULL_HD.width, "height": FULL_HD.height}) as page:
        page.goto(url)
        time.sleep(WARM_UP_SECONDS)
        samples = []
        for _ in range(SAMPLE_COUNT):
            time.sleep(SAMPLE_SECONDS)
            samples.append([int(page.inner_text(name)) for name in ("#rate", "#latency")])
    return [str(statistics.median(values)) for values in zip(*samples, strict=True)]
