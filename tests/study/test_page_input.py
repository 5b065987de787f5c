"""The page in Chromium records only the answers that the reader gave."""

import json
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from surgsynth import create_study, serve_study
from surgsynth.study.answer_store import AnswerStore
from surgsynth.study.manifest import Study
from tests.browser_helpers import poll_until
from tests.study.helpers import press_keys, wait_for_item, wait_until_saved
from tests.video_helpers import encode_video

DAY_MS = 86_400_000
SHIFT_CLOCK = "((now) => { Date.now = () => now() + %d })(Date.now)"
# The page's estimate of server time lags by at most the time since it requested the state.
GET_MAX_CLOCK_LAG_MS = """
    performance.now() - performance.getEntriesByName(`${location.href}/state`)[0].requestStart
"""
REFUSE_AUTOPLAY = """{
    const play = HTMLMediaElement.prototype.play;
    HTMLMediaElement.prototype.play = function () {
        window.video = this;
        if (window.event?.target.id === "play") return play.call(this);
        return Promise.reject(new DOMException("", "NotAllowedError"));
    };
}"""


@pytest.fixture
def client(tmp_path, study_templates, browser):
    """Serves a copy of a study, and opens its first link on any number of devices."""
    directory = tmp_path / "study"
    page_errors = []
    links = []

    def open_page(template=study_templates.microscope, script="", **context_options):
        if not links:
            shutil.copytree(template, directory)
            links.extend(stack.enter_context(serve_study(directory, port=0)).links)
        page = stack.enter_context(browser.new_context(**context_options)).new_page()
        page.on("pageerror", page_errors.append)
        page.on("dialog", lambda dialog: dialog.accept())
        page.add_init_script(script)
        page.goto(links[0])
        expect(page.locator("#position")).to_contain_text("tem")
        return page

    def start_page(*args, **kwargs):
        page = open_page(*args, **kwargs)
        if page.locator("#welcome").is_visible():
            press_keys(page, "Enter")
        expect(page.locator("fieldset button").first).to_be_enabled()
        return page

    def read_answers(page):
        """Return the stored values by position, in question order."""
        wait_until_saved(page)
        manifest = Study.from_directory(directory)
        values = {answer[1:3]: answer.value for answer in AnswerStore(directory).read_answers()}
        names = [question.name for question in manifest.protocol.questions]
        rows = (
            [values.get((index, name)) for name in names] for index in manifest.readers[0].order
        )
        return {position: row for position, row in enumerate(rows, 1) if any(row)}

    with ExitStack() as stack:
        yield SimpleNamespace(
            directory=directory,
            open_page=open_page,
            start_page=start_page,
            read_answers=read_answers,
        )
    assert not page_errors


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_enter_in_a_comment_inserts_a_newline(client):
    page = client.start_page()
    press_keys(page, *"yyy")
    page.locator("textarea").press_sequentially("blurry\nonly one tool")
    assert client.read_answers(page) == {1: ["Yes", "Yes", "Yes", "blurry\nonly one tool"]}
    press_keys(page, "Control+Enter")
    wait_for_item(page, 2)


def test_marker_advances_on_a_finished_item_and_stops_after_the_last_question(client):
    page = client.start_page()
    press_keys(page, *"ynn", "Enter")
    wait_for_item(page, 2)
    press_keys(page, "ArrowLeft")
    wait_for_item(page, 1)
    press_keys(page, *"nyy")
    page.keyboard.type("no shadows")  # a comment typed without focusing its box
    assert client.read_answers(page) == {1: ["No", "Yes", "Yes", None]}
    press_keys(page, "ArrowUp", "n")
    assert client.read_answers(page) == {1: ["No", "Yes", "No", None]}


def test_repeated_modified_and_composing_keys_are_ignored(client):
    page = client.start_page()
    for _ in range(4):
        page.keyboard.down("y")
    page.keyboard.up("y")
    press_keys(page, "Control+y", "Alt+n", "Meta+y")
    for flag in ({"isComposing": True}, {"keyCode": 229}):
        page.dispatch_event("body", "keydown", {"key": "n", **flag})
    assert client.read_answers(page) == {1: ["Yes", None, None, None]}


@pytest.mark.parametrize("has_touch", [False, True])
def test_double_click_keeps_the_first_answer(client, study_templates, has_touch):
    viewport = {"width": 900, "height": 480}
    page = client.start_page(study_templates.stereo, viewport=viewport, has_touch=has_touch)
    for position in (2, 3):
        press_keys(page, "3", "3", "Enter")
        wait_for_item(page, position)
    expected = ["2", "4", "Prolapse", "Forceps", "Ring"]
    for fieldset, value in zip(page.locator("fieldset").all(), expected, strict=True):
        button = fieldset.locator(f"[value='{value}']")
        button.evaluate("button => button.scrollIntoView({ block: 'end' })")
        center = get_center(button)
        if has_touch:
            page.touchscreen.tap(*center)
            page.touchscreen.tap(*center)
        else:
            page.mouse.dblclick(*center)
        assert get_center(button) == center
    assert client.read_answers(page)[3] == expected


def test_double_click_on_start_does_not_reach_the_button_behind_it(client):
    page = client.open_page()
    wait_for_item(page, 1)
    x, y = get_center(page.locator("[value=Yes]").first)
    style = f"position: fixed; left: {x}px; top: {y}px; translate: -50% -50%"
    page.locator("text=Start").evaluate("(button, style) => button.style.cssText = style", style)
    page.mouse.dblclick(x, y)
    expect(page.locator("#welcome")).to_be_hidden()
    assert client.read_answers(page) == {}


def test_input_that_began_before_the_item_was_shown_is_discarded(client):
    page = client.start_page()
    requests = []
    page.route("**/items/1", lambda route: requests.append(route))
    with page.expect_request("**/items/1"):
        page.reload()
    page.click("text=Start")
    page.mouse.move(*get_center(page.locator("[value=No]").first))
    page.mouse.down()
    page.evaluate("""() => {
        const options = { key: "y", bubbles: true };
        window.keyCountAfterLoad = 0;
        const typeKey = () => {
            document.body.dispatchEvent(new KeyboardEvent("keydown", options));
            keyCountAfterLoad += document.querySelector("textarea").matches(":enabled");
        };
        typeKey();
        window.typingTimer = setInterval(typeKey, 20);
    }""")
    requests[0].continue_()
    expect(page.locator("textarea")).to_be_enabled()
    poll_until(lambda: page.evaluate("keyCountAfterLoad") >= 5)
    page.evaluate("clearInterval(typingTimer)")
    wait_for_item(page, 1)
    page.mouse.up()
    press_keys(page, "n")
    assert client.read_answers(page) == {1: ["No", None, None, None]}


@pytest.mark.parametrize(("offset_ms", "jump_ms"), [(DAY_MS, 0), (-DAY_MS, DAY_MS), (0, -DAY_MS)])
def test_later_answer_wins_despite_device_clock_skew(client, offset_ms, jump_ms):
    offline = client.start_page(script=SHIFT_CLOCK % offset_ms)
    max_clock_lag_ms = offline.evaluate(GET_MAX_CLOCK_LAG_MS)
    offline.route("**/answers/**", lambda route: route.abort())
    offline.evaluate(SHIFT_CLOCK % jump_ms)
    press_keys(offline, "y")
    online = client.start_page()  # it synchronizes its clock after the offline answer
    press_keys(online, "n", "n")
    wait_until_saved(online)
    offline.wait_for_timeout(max_clock_lag_ms)
    press_keys(offline, "y")
    offline.reload()
    offline.unroute("**/answers/**")
    assert client.read_answers(offline) == {1: ["No", "Yes", None, None]}
    expect(offline.locator("fieldset [aria-pressed=true]")).to_have_text(["No", "Yes"])


def test_answers_queued_in_the_first_storage_format_are_sent(client):
    page = client.start_page()
    queued = json.dumps({"1": {"realistic": "No", "comment": "dark"}})
    page.evaluate("value => localStorage.setItem(`${location.pathname}/answers`, value)", queued)
    page.reload()
    assert client.read_answers(page) == {1: ["No", None, None, "dark"]}


def test_clip_cannot_be_rated_unless_it_plays(client, tmp_path):
    clip = encode_video(tmp_path / "a.mp4", np.zeros((8, 48, 64, 3), np.uint8))
    template = create_study(clip, tmp_path / "clips", real=clip, readers=1).out
    page = client.open_page(template, script=REFUSE_AUTOPLAY)
    page.click("text=Start")
    expect(page.locator("#play")).to_be_visible()
    press_keys(page, "y")
    page.click("#play")
    wait_for_item(page, 1)
    assert client.read_answers(page) == {}
    page.evaluate("video.pause()")
    expect(page.locator("fieldset button").first).to_be_disabled()


def test_hung_request_times_out_and_is_retried(client):
    shorten_timeouts = "((timeout) => { AbortSignal.timeout = (ms) => timeout(ms / 10) })"
    page = client.start_page(script=f"{shorten_timeouts}(AbortSignal.timeout.bind(AbortSignal))")
    page.route("**/items/1", lambda route: None, times=1)
    page.reload()
    expect(page.locator("#status")).to_have_text("No connection.")
    wait_for_item(page, 1)


def test_page_reports_a_missing_database_and_recovers(client):
    page = client.start_page()
    database = client.directory / "answers.sqlite"
    backup = database.rename(database.with_suffix(".backup"))
    page.reload()
    expect(page.locator("#status")).to_contain_text("Storage error")
    backup.rename(database)
    wait_for_item(page, 1)


@pytest.mark.parametrize(("width", "height"), [(360, 560), (640, 300)])
def test_phone_layout_names_the_reader_and_the_last_item(client, study_templates, width, height):
    page = client.start_page(
        study_templates.short_stereo, viewport={"width": width, "height": height}
    )
    expect(page.locator("header")).to_contain_text("experts-1")
    assert page.locator("#scroll-area").bounding_box()["height"] > 160
    for position in (2, 3, 4):
        expect(page.locator("#next")).to_contain_text("Next")
        press_keys(page, *"11111", "Enter")
        wait_for_item(page, position)
    expect(page.locator("#next")).to_contain_text("Finish")
