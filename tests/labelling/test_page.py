from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from surgsynth import label, open_dataset
from surgsynth.io.annotations.yolo import mark_model_labelled
from tests.browser_helpers import open_context_page
from tests.helpers import write_image, write_tree
from tests.labelling.helpers import read_boxes

MARKUP_NAME = "<img src=x>"


@pytest.fixture(scope="module")
def browser(browser_at):
    with browser_at() as browser:
        yield browser


@pytest.fixture
def images(tmp_path):
    for index in range(3):
        write_image(tmp_path / f"{index}.png", seed=index)
    return tmp_path


@contextmanager
def start_labelling(browser, link):
    with open_context_page(browser, link) as page:
        page.get_by_role("button", name="Start labelling").click()
        wait_until_idle(page)
        yield page


def wait_until_idle(page):
    page.wait_for_selector("body[data-state=ready]:not(:has(#save-status:text('Saving')))")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)


def get_position(page, x, y):
    bounds = page.locator("#canvas").bounding_box()
    return {"x": bounds["x"] + x * bounds["width"], "y": bounds["y"] + y * bounds["height"]}


def drag_mouse(page, start, end):
    page.mouse.move(**get_position(page, *start))
    page.mouse.down()
    page.mouse.move(**get_position(page, *end))
    page.mouse.up()
    wait_until_idle(page)


def get_frame_index(page):
    return int(page.locator("#frame-number").input_value()) - 1


def approximate_box(*values):
    return pytest.approx(values, abs=0.01)


def test_labels_a_dataset_to_the_end(browser, images, without_learner):
    with label(images, port=0) as served, start_labelling(browser, served.link) as page:
        page.locator("#class-names").fill(f"tip, {MARKUP_NAME}")
        page.keyboard.press("Enter")
        expect(page.locator("#classes button")).to_have_text(["tip1", f"{MARKUP_NAME}2"])
        first = get_frame_index(page)
        press_keys(page, "Enter")  # without boxes, it must not mark the frame as empty
        assert read_boxes(images) == [None] * 3

        drag_mouse(page, (0.4, 0.6), (0.2, 0.2))
        assert read_boxes(images)[first] == (approximate_box("tip", 0.2, 0.2, 0.4, 0.6),)
        drag_mouse(page, (0.3, 0.4), (0.4, 0.5))
        drag_mouse(page, (0.505, 0.71), (0.605, 0.91))
        press_keys(page, "2")
        expected = (approximate_box(MARKUP_NAME, 0.3, 0.3, 0.6, 0.9),)
        assert read_boxes(images)[first] == expected
        expect(page.locator(".box")).to_have_text(MARKUP_NAME)
        press_keys(page, "Delete")
        assert read_boxes(images)[first] is None
        press_keys(page, "z", "Enter")

        second = get_frame_index(page)
        press_keys(page, "e")
        assert read_boxes(images)[second] == ()
        press_keys(page, "z")
        assert (get_frame_index(page), read_boxes(images)[second]) == (second, None)
        press_keys(page, "e", "b", "s")
        expect(page.locator("#finished")).to_be_visible()
        third = 3 - first - second
        assert read_boxes(images)[third] is None

        page.locator("#review-skipped").click()
        wait_until_idle(page)
        press_keys(page, "+", "b", "ArrowRight", "Shift+ArrowDown", "Enter")
        expect(page.locator("#labelled-count")).to_have_text("3 of 3 frames labelled")
        expect(page.locator("#finished")).to_be_visible()
    boxes = read_boxes(images)
    assert (boxes[first], boxes[second]) == (expected, ())
    [box] = boxes[third]
    assert min(box.x1 + box.x2, box.y1 + box.y2) > 1.001


def test_touch_draws_and_pinch_zooms_without_drawing(browser, images, without_learner):
    with (
        label(images, classes="tip", port=0) as served,
        start_labelling(browser, served.link) as page,
    ):
        devtools = page.context.new_cdp_session(page)

        def send_touches(*steps):
            positions = [[get_position(page, *point) for point in step] for step in (*steps, [])]
            for kind, points in zip(("Start", "Move", "End"), positions, strict=True):
                event = {"type": f"touch{kind}", "touchPoints": points}
                devtools.send("Input.dispatchTouchEvent", event)

        width = page.locator("#canvas").bounding_box()["width"]
        send_touches([(0.4, 0.4), (0.6, 0.6)], [(0.3, 0.3), (0.7, 0.7)])
        assert page.locator("#canvas").bounding_box()["width"] == pytest.approx(2 * width, rel=0.05)
        send_touches([(0.4, 0.4)], [(0.6, 0.7)])
        expect(page.locator("#save-status")).to_have_text("✓ Saved")
        boxes = read_boxes(images)[get_frame_index(page)]
    assert boxes == (approximate_box("tip", 0.4, 0.4, 0.6, 0.7),)


def test_second_tab_is_told_of_a_conflict(browser, images, without_learner):
    with (
        label(images, classes="tip", port=0) as served,
        start_labelling(browser, served.link) as page,
    ):
        other_page = page.context.new_page()
        other_page.goto(page.url)
        other_page.get_by_role("button", name="Start labelling").click()
        wait_until_idle(other_page)
        drag_mouse(page, (0.2, 0.2), (0.4, 0.6))
        press_keys(other_page, "e")
        expect(other_page.locator("#error")).to_contain_text("changed in another tab")
        expect(other_page.locator(".box")).to_have_count(1)
        assert len(read_boxes(images)[get_frame_index(page)]) == 1


def test_only_edited_or_confirmed_proposals_are_saved(browser, tmp_path, without_learner):
    text = mark_model_labelled("0 0.25 0.5 0.2 0.4\n0 0.75 0.5 0.2 0.400000\n")
    write_tree(tmp_path, {"a.png": None, "a.txt": text, "classes.txt": "tip"})
    with label(tmp_path, port=0) as served, start_labelling(browser, served.link) as page:
        expect(page.locator(".proposal")).to_have_count(2)
        press_keys(page, "n", "ArrowUp")
        assert len(read_boxes(tmp_path)[0]) == 1
        press_keys(page, "z")
        assert (tmp_path / "a.txt").read_text() == text
        press_keys(page, "Enter")
    [frame] = open_dataset(tmp_path)
    assert (len(frame.boxes), frame.model_labelled) == (2, False)


def test_background_detector_proposes_boxes_on_the_open_frame(
    browser, unlabelled_scene, labelled_scene, with_mobilenet
):
    labels = {
        f"labels/train/{path.name}": path.read_text()
        for path in sorted(labelled_scene.glob("labels/train/0*.txt"))[:4]
    }
    learned_frame = next(frame for frame in open_dataset(labelled_scene) if frame.boxes)
    copy = {"images/train/0004.png": learned_frame.path.read_bytes()}
    write_tree(unlabelled_scene, labels | copy)
    with (
        label(unlabelled_scene, port=0) as served,
        open_context_page(browser, f"{served.link}#5") as page,
    ):
        expect(page.locator(".proposal").first).to_be_visible(timeout=40_000)
        assert read_boxes(unlabelled_scene)[4] is None
        proposal_count = page.locator(".proposal").count()
        press_keys(page, "Enter")
        assert len(read_boxes(unlabelled_scene)[4]) == proposal_count
        page.locator("#check").click()
        expect(page.locator("#instruction")).to_contain_text("Check frame")
        expect(page.locator(".box")).to_have_count(0)
