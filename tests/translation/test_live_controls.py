"""The instructor's controls on the live page, and the page's recovery from a lost server."""

import io
import json
import signal
import subprocess
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import surgsynth
from surgsynth.io.images import read_image
from surgsynth.io.video.reader import VideoReader
from tests.browser_helpers import capture_screenshot, is_color_near, open_context_page, poll_until
from tests.helpers import COMMAND_PREFIX, wait_until, write_image, write_untrained_model
from tests.video_helpers import TISSUE_COLOR, encode_video, make_numbered_image, read_image_number

LEFT_TISSUE = (290, 180)
"""The row and column of a screenshot that shows the left view's TISSUE_COLOR."""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    return write_untrained_model(path, "translation", "fast")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Frame N has the number N in its left view, and N + 100 in its right view."""
    frames = [np.hstack([make_numbered_image(n), make_numbered_image(n + 100)]) for n in range(50)]
    path = tmp_path_factory.mktemp("clip") / "clip.mp4"
    return encode_video(
        path,
        frames,
        rate=10,
        colorspace=1,
        tags={"stereo_layout": "side-by-side"},
        muxer={"movflags": "use_metadata_tags"},
    )


@pytest.fixture(scope="module")
def browser(browser_at):
    with browser_at() as browser:
        yield browser


def send_command(url, content_type="application/json", **command):
    request = Request(f"{url}command", json.dumps(command).encode(), {"Content-Type": content_type})
    with urlopen(request) as response:
        return json.load(response)


def read_numbers(path):
    """Return the time of each frame, and the numbers in its views."""
    frames = VideoReader(path).iter_frames()
    return [(frame.time, *map(read_image_number, frame.load_images())) for frame in frames]


def test_strength_look_snapshot_and_recording(tmp_path, browser, model, clip):
    references = [np.zeros((40, 40, 3), np.uint8), write_image(tmp_path / "<b>liver.png")]
    out = tmp_path / "out"
    with (
        surgsynth.live(model, clip, reference=references, strength=0, out=out, port=0) as server,
        open_context_page(browser, server.url) as page,
    ):
        expect(page.locator("#look option")).to_have_text(["Look 1", "<b>liver", "Default"])
        poll_until(lambda: is_color_near(capture_screenshot(page)[LEFT_TISSUE], TISSUE_COLOR))
        page.fill("#strength", "100")
        poll_until(lambda: not is_color_near(capture_screenshot(page)[LEFT_TISSUE], TISSUE_COLOR))
        page.keyboard.press("l")
        page.click("#record")
        expect(page.locator("#recording")).to_be_visible()
        page.reload()  # the recording and the settings are the server's
        expect(page.locator("#look")).to_have_value("<b>liver")
        page.keyboard.press("p")
        expect(page.locator("#message")).to_contain_text("_translated.png")
        page.keyboard.press("r")
        expect(page.locator("#message")).to_contain_text("_translated.mp4")

    original, translated = sorted(out.glob("*.png"))
    translator = surgsynth.load_model(model).with_options(reference=references[1])
    expected = translator.translate_pair(*np.hsplit(read_image(original), 2))
    assert np.array_equal(read_image(translated), np.hstack(expected))
    with Image.open(translated) as image:
        assert image.text["synthetic"] == "true"
    original, translated = sorted(out.glob("*.mp4"))
    assert read_numbers(original) == read_numbers(translated)
    for path, is_translated in ((original, False), (translated, True)):
        color = next(VideoReader(path).iter_frames()).load_images()[1][-1, -1].astype(int)
        assert is_color_near(color, TISSUE_COLOR) != is_translated
        with av.open(path) as container:
            assert ("Synthetic" in container.metadata["comment"]) == is_translated


def test_keyboard_focus_stored_swap_and_idle_full_screen(browser, model, clip):
    with (
        surgsynth.live(model, clip, port=0) as server,
        open_context_page(browser, server.url) as page,
    ):
        page.focus("#swap")
        page.keyboard.press("Space")
        expect(page.locator("#version")).to_have_text("Translated")
        page.clock.install()
        page.reload()
        expect(page.locator("#swap")).to_have_attribute("aria-pressed", "true")
        for _ in range(2):  # the second is a repeat
            page.keyboard.down("Space")
        expect(page.locator("#version")).to_have_text("Original")
        page.keyboard.press("f")
        poll_until(lambda: page.evaluate("document.fullscreenElement !== null"))
        page.clock.fast_forward(3500)
        expect(page.locator("#record")).to_be_hidden()
        page.dispatch_event("canvas", "click")
        expect(page.locator("#record")).to_be_visible()


def test_expired_address_is_reported_and_retried_slowly(browser, model, clip):
    with surgsynth.live(model, clip, port=0) as server, browser.new_context() as context:
        page = context.new_page()
        page.route("**/frame?*", lambda route: route.continue_(url=f"{server.url}expired/frame"))
        page.clock.install(time=0)
        page.clock.pause_at(3600)
        page.goto(server.url)
        expect(page.locator("#error")).to_contain_text("expired")
        page.unroute("**/frame?*")
        page.wait_for_timeout(300)
        expect(page.locator("#error")).to_contain_text("expired")  # no retry without a timer
        page.clock.resume()
        expect(page.locator("#error")).to_be_hidden()


def test_hung_server_is_reported_and_its_recording_survives_a_kill(tmp_path, browser, model, clip):
    references = [f"--reference={write_image(tmp_path / name)}" for name in ("a.png", "b.png")]
    options = [*references, f"--out={tmp_path}", "--port=0", "--json"]
    command = [*COMMAND_PREFIX, "live", model, clip, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert send_command(url, record=True)["state"]["looks"] == ["a", "b", "Default"]
            paths = sorted(tmp_path.glob("*.mp4"))
            wait_until(lambda: paths[1].read_bytes().count(b"moof") > 1, process)
            with open_context_page(browser, url) as page:
                process.send_signal(signal.SIGSTOP)
                expect(page.locator("#error")).to_contain_text("frozen", timeout=30_000)
        finally:
            process.kill()
    assert all(len(read_numbers(path)) > 1 for path in paths)


def test_page_gets_only_the_view_and_resolution_that_it_shows(model, clip):
    with (
        surgsynth.live(model, clip, port=0) as server,
        urlopen(f"{server.url}frame?after=1&view=1&width=160&height=48") as response,
    ):
        content = response.read()
    assert len(content) == int(response.headers["Left-Length"])
    image = np.array(Image.open(io.BytesIO(content)))
    assert (image.shape, response.headers["View-Size"]) == ((48, 160, 3), "160x96")
    assert 100 <= read_image_number(image) < 150


def test_files_are_never_replaced_and_failures_are_reported(tmp_path, monkeypatch, model, clip):
    monkeypatch.setattr("time.strftime", lambda *_: "now")
    out = tmp_path / "out"
    with surgsynth.live(model, clip, out=out, port=0) as server:
        for command in ({"strength": 2}, {"content_type": "text/plain", "record": True}):
            with pytest.raises(HTTPError, match=r"400|415"):
                send_command(server.url, **command)
        assert "`look` must be from 0 to 0" in send_command(server.url, look=1)["message"]
        out.write_text("a file")
        for command in ({"snapshot": True}, {"record": True}):
            assert "Cannot write to" in send_command(server.url, **command)["message"]
        out.unlink()
        out.mkdir()
        (out / "now_translated.mp4").write_text("existing")
        send_command(server.url, record=True)  # it ends with the server
    assert (out / "now_translated.mp4").read_text() == "existing"
    assert read_numbers(out / "now_2_translated.mp4")
