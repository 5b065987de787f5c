"""Both protocols in Chromium. The answers are scripted from each image's color."""

import csv
import math
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import expect

from surgsynth import create_study, report_study, serve_study
from tests.browser_helpers import (
    capture_screenshot,
    is_color_near,
    open_context_page,
    open_page,
    poll_until,
)
from tests.study.helpers import press_keys, wait_for_item, wait_until_saved
from tests.video_helpers import encode_video


def identify_source(page, sources):
    """Return the source whose color is nearest to a pixel in an even (left view) row."""
    pixel = page.evaluate("""() => {
        const canvas = document.querySelector("canvas");
        const { width, height } = canvas;
        return [...canvas.getContext("2d").getImageData(width >> 1, height >> 2 << 1, 1, 1).data];
    }""")
    return min(sources.colors, key=lambda name: math.dist(sources.colors[name], pixel[:3]))


def test_microscope_protocol_by_keyboard_with_reload_and_correction(study, sources, browser):
    comment = '=HYPERLINK("x") <img src=x> yes, 1'
    with serve_study(study, port=0) as served, open_context_page(browser, served.links[0]) as page:
        expect(page.locator("#welcome")).to_be_visible()
        press_keys(page, "y", "Enter", "Enter")  # these must neither answer nor skip the first item
        for position in range(1, 7):
            wait_for_item(page, position)
            press_keys(page, "y" if identify_source(page, sources) == "real" else "N", "y", "n")
            if position == 2:
                page.locator("textarea").press_sequentially(comment)
                press_keys(page, "Escape")
            press_keys(page, "Enter")
            if position == 2:
                wait_until_saved(page)
                page.reload()
                wait_for_item(page, 3)
                press_keys(page, "ArrowLeft")
                wait_for_item(page, 2)
                expect(page.locator("textarea")).to_have_value(comment)
                press_keys(page, "ArrowDown", "n", "ArrowRight")
        expect(page.locator("#completion-message")).to_contain_text("All your answers are saved")
    report = report_study(study)
    hit_counts = {
        (rate.question, rate.source): rate.hits
        for rate in report.figures.rates
        if rate.reader == "all"
    }
    assert (hit_counts["realistic", "real"], hit_counts["realistic", "synthetic"]) == (3, 0)
    assert hit_counts["left-hand tool", "real"] + hit_counts["left-hand tool", "synthetic"] == 5
    assert [progress.finished_items for progress in report.figures.progress] == [6, 0]
    assert "&lt;img src=x&gt;" in report.report.read_text("utf-8")
    with (study / "report/answers.csv").open() as table:
        assert f"'{comment}" in [row["answer"] for row in csv.DictReader(table)]


def test_stereo_protocol_by_pointer_in_row_interleaved_mode(tmp_path, sources, browser_at):
    create_study(out=tmp_path, readers=1, items=2, **sources.stereo)
    with (
        serve_study(tmp_path, port=0) as served,
        open_page(browser_at(1.25), served.links[0]) as page,
    ):
        expect(page.locator("#mode")).to_have_value("side-by-side")
        page.get_by_label("3D monitor").check()
        page.click("text=Start")
        wait_for_item(page, 1)
        view_colors = [sources.colors["real"], sources.right_view_color]
        assert is_color_near(capture_screenshot(page)[280:340, 200].reshape(-1, 2, 3), view_colors)
        page.click("#swap")
        assert is_color_near(
            capture_screenshot(page)[280:340, 200].reshape(-1, 2, 3), view_colors[::-1]
        )
        page.click("#swap")
        for position in range(1, 7):
            wait_for_item(page, position)
            rating = {"real": 5, "ours": 4, "baseline": 2}[identify_source(page, sources)]
            for name in ("depth", "realism"):
                page.click(f"[name={name}] [value='{rating}']")
            for choice in ("Prolapse", "Forceps", "Cannot tell") if position > 2 else ():
                page.locator(f"[value='{choice}']").last.click()
            page.click("#next")
        expect(page.locator("#completion-message")).to_contain_text("All your answers are saved")
    metrics = report_study(tmp_path).figures
    assert [comparison.by_difference for comparison in metrics.comparisons] == [{2: 2}, {2: 2}]
    medians = {median.source: median.median for median in metrics.medians}
    assert medians == {"ours": 4, "baseline": 2, "warm-up": 5}
    assert [(count.view, count.answers) for count in metrics.views] == [("rows", 24)]
    accuracy = {rate.question: rate.rate for rate in metrics.accuracy}
    assert (accuracy["instrument"], accuracy["phase"]) == (1, 0)


def test_clips_play_and_queued_answers_survive_a_server_restart(tmp_path, sources, browser):
    frames = [np.full((48, 64, 3), color, np.uint8) for color in sources.colors.values()]
    clip = encode_video(tmp_path / "a.mp4", np.repeat(frames, 8, 0))
    study = create_study(clip, tmp_path / "study", real=clip, readers=1).out
    with browser.new_context() as context:
        page = context.new_page()
        with serve_study(study, port=0) as served:
            page.goto(served.links[0])
            page.click("text=Start")
            wait_for_item(page, 1)
            poll_until(lambda: identify_source(page, sources) == "baseline")
            poll_until(lambda: identify_source(page, sources) == "real")
        press_keys(page, "y", "y", "y", "Enter")
        wait_for_item(page, 2)  # it was prefetched
        expect(page.locator("#status")).to_contain_text("No connection")
        with serve_study(study, port=urlsplit(served.links[0]).port):
            wait_until_saved(page)
    assert report_study(study).answers == 3
