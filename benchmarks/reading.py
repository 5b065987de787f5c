"""The latency of displaying a study's next item, in headless Chromium on the server's cores."""

import shutil
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

from benchmarks.measuring import print_table
from surgsynth import create_study, serve_study
from surgsynth.runtime.device import Runtime

ITEMS_PER_SOURCE = 10
VIEWING_SECONDS = 0.7
# Milliseconds from the click until the browser frame after the one that draws the item.
_MEASURE_NEXT_ITEM = """async () => {
    const startTime = performance.now();
    document.getElementById("next").click();
    do await new Promise(requestAnimationFrame);
    while (document.querySelector("fieldset").disabled);
    await new Promise((resolve) => setTimeout(resolve));
    return performance.now() - startTime;
}"""


def run_benchmark(frames: Path, pairs: Path) -> None:
    """Time FRAMES at their size, and stereo PAIRS row-interleaved at full HD, on a full-HD page."""
    rows = [["Items", "Median ms", "Max ms"]]
    protocol = {"view": "rows", "questions": [{"name": "seen", "text": "Do you see it?"}]}
    with TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, source, size in [("Mono", frames, None), ("Stereo", pairs, "1920x1080")]:
            out = Path(directory, name)
            study = create_study(
                source, out, real=source, protocol=protocol, items=ITEMS_PER_SOURCE, size=size
            )
            with serve_study(out, port=0) as served:
                page = browser.new_page(viewport={"width": 1920, "height": 1080})
                latencies = _measure_latencies(page, served.links[0], sum(study.items.values()))
                page.close()
            median = statistics.median(latencies)
            rows.append([f"{name}, {study.size}", f"{median:.0f}", f"{max(latencies):.0f}"])
    print_table(Runtime.create("cpu"), rows)


def _measure_latencies(page: Page, link: str, item_count: int) -> list[float]:
    page.goto(link)
    page.click("text=Start")
    latencies = []
    for _ in range(item_count - 1):
        page.click("[value=Yes]")
        time.sleep(VIEWING_SECONDS)
        latencies.append(page.evaluate(_MEASURE_NEXT_ITEM))
    return latencies
