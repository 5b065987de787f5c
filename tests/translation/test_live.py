"""The live server, and its page in Chromium."""

import io
import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import surgsynth
from surgsynth import SurgsynthError
from surgsynth.io.video.capture import redact_credentials
from tests.browser_helpers import capture_screenshot, is_color_near, open_page, poll_until
from tests.helpers import COMMAND_PREFIX
from tests.video_helpers import encode_video, make_numbered_image, read_image_number

LEFT = (200, 150, 140)
RIGHT = (40, 90, 160)


@pytest.fixture(scope="module")
def server_url(tmp_path_factory, translator_run):
    """The URL of a `surgsynth live` process whose views are the uniform colors LEFT and RIGHT."""
    frame = np.hstack([np.full((64, 96, 3), color, np.uint8) for color in (LEFT, RIGHT)])
    clip = encode_video(tmp_path_factory.mktemp("live") / "clip.mp4", 25 * [frame])
    command = [
        *COMMAND_PREFIX,
        "live",
        translator_run,
        clip,
        "--stereo=side-by-side",
        "--port=0",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()
    assert process.returncode == 0


def test_toggle_swap_stereo_modes_and_statistics(browser_at, server_url):
    with open_page(browser_at(), server_url) as page:
        assert not is_color_near(capture_screenshot(page)[240, 180], LEFT)
        page.keyboard.press("Space")
        poll_until(lambda: is_color_near(capture_screenshot(page)[240, [180, 540]], [LEFT, RIGHT]))
        page.click("#swap")
        assert is_color_near(capture_screenshot(page)[240, [180, 540]], [RIGHT, LEFT])
        page.keyboard.press("s")
        page.select_option("#mode", "anaglyph")
        assert is_color_near(capture_screenshot(page)[240, 360], [164, *RIGHT[1:]])
        for selector in ("#rate", "#latency"):
            expect(page.locator(selector)).not_to_have_text("0")


@pytest.mark.parametrize("scale", [1, 1.25, 2])
def test_interleaved_rows_align_with_device_pixels(browser_at, server_url, scale):
    with open_page(browser_at(scale), f"{server_url}?mode=rows") as page:
        page.keyboard.press("Space")
        column = round(360 * page.evaluate("devicePixelRatio"))
        assert column == 360 * scale
        poll_until(lambda: is_color_near(capture_screenshot(page)[100, column], LEFT))
        rows = capture_screenshot(page)[60 : round(300 * scale), column]
        assert is_color_near(rows[0::2], LEFT)
        assert is_color_near(rows[1::2], RIGHT)


@contextmanager
def serve_stream(payload):
    """Send `payload` repeatedly to a loopback TCP client, while the yielded event is set."""
    sending_event = threading.Event()
    stop_event = threading.Event()

    def serve_clients():
        while not stop_event.is_set():
            with suppress(OSError), listener.accept()[0] as client:
                while sending_event.is_set():
                    client.sendall(payload)
                    time.sleep(0.2)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(0.1)
        thread = threading.Thread(target=serve_clients)
        sending_event.set()
        thread.start()
        try:
            yield f"tcp://127.0.0.1:{listener.getsockname()[1]}", sending_event
        finally:
            sending_event.clear()
            stop_event.set()
            thread.join()


def test_lost_stream_is_reported_and_reconnected(tmp_path, browser_at, translator_run):
    payload = encode_video(
        tmp_path / "a.ts", [make_numbered_image(index) for index in range(10)]
    ).read_bytes()
    with (
        serve_stream(payload) as (address, sending_event),
        surgsynth.live(translator_run, address, port=0) as server,
        open_page(browser_at(), server.url) as page,
    ):
        sending_event.clear()
        expect(page.locator("#error")).to_contain_text(address)
        sending_event.set()
        expect(page.locator("#error")).to_be_hidden()
        sending_event.clear()


def test_two_streams_form_a_stereo_pair(tmp_path, translator_run):
    left, right = (
        encode_video(tmp_path / f"{index}.ts", 10 * [make_numbered_image(index)]).read_bytes()
        for index in (1, 2)
    )
    with (
        serve_stream(left) as (first, _),
        serve_stream(right) as (second, _),
        surgsynth.live(translator_run, first, right=second, swap_eyes=True, port=0) as server,
        urlopen(f"{server.url}frame?translated=0") as response,
    ):
        jpegs = response.read(int(response.headers["Left-Length"])), response.read()
    assert [read_image_number(np.array(Image.open(io.BytesIO(jpeg)))) for jpeg in jpegs] == [2, 1]


def test_slow_client_skips_frames_and_does_not_lag(tmp_path, translator_run):
    clip = encode_video(tmp_path / "a.mp4", [make_numbered_image(index) for index in range(500)])
    with surgsynth.live(translator_run, clip, port=0) as server:

        def fetch_latest_frame(after):
            with urlopen(f"{server.url}frame?translated=0&after={after}") as response:
                image = np.array(Image.open(response))
                return response.headers["Frame-Number"], read_image_number(image)

        after, first = fetch_latest_frame(0)
        time.sleep(1)
        assert fetch_latest_frame(after)[1] - first > 12


def test_server_binds_loopback_and_rejects_other_host_headers(server_url):
    assert server_url.startswith("http://127.0.0.1:")
    with pytest.raises(HTTPError, match="400"):
        urlopen(Request(f"{server_url}frame", headers={"Host": "elsewhere.invalid"}))


def test_invalid_arguments_raise_before_serving(tmp_path, translator_run, footage, server_url):
    used_port = int(server_url.split(":")[2].strip("/"))
    for message, source, options in [
        ("does not exist", tmp_path / "none.mp4", {}),
        ("is not a video", footage.surgery / "000.png", {}),
        ("99 cannot be read", 99, {}),
        ("must begin with", "gopher://camera", {}),
        ("live `right`", footage.clip, {"right": 99}),
        ("`strength` must be from 0 to 1", footage.clip, {"strength": 2}),
        ("Choose a directory for `out`", footage.clip, {"out": footage.clip}),
        ("Cannot listen on", footage.clip, {"port": used_port}),
    ]:
        with (
            pytest.raises(SurgsynthError, match=message),
            surgsynth.live(translator_run, source, **{"port": 0} | options),
        ):
            pass


def test_stream_credentials_are_redacted():
    assert redact_credentials("rtsp://admin:p@ss@camera/1?key=2") == "rtsp://camera/1"
