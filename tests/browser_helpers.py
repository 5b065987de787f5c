import io
import time
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect

COLOR_TOLERANCE = 6
POLL_TIMEOUT_SECONDS = 15


@contextmanager
def open_context_page(browser, url):
    """Open `url` in a new context of `browser`, and assert on exit that it logged no error."""
    errors = []
    with browser.new_context(no_viewport=True) as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(url)
        expect(page.locator("#error")).to_be_hidden()
        yield page
        assert not errors


@contextmanager
def open_page(browser, url):
    """Like `open_context_page`, but also close `browser` on exit."""
    with browser, open_context_page(browser, url) as page:
        yield page


def capture_screenshot(page):
    return np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)


def is_color_near(actual_colors, expected_colors):
    return np.abs(actual_colors - expected_colors).max() <= COLOR_TOLERANCE


def poll_until(condition):
    deadline = time.monotonic() + POLL_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
