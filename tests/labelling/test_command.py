import json
import random
import re
import subprocess
import threading
from http.client import HTTPException
from itertools import count

import pytest

from surgsynth import DataError, ParameterError, label
from surgsynth.core.types import Box
from surgsynth.labelling import command
from surgsynth.web.server import Listener
from tests.helpers import COMMAND_PREFIX, read_tree, write_tree, write_untrained_model
from tests.labelling.helpers import BOX, read_boxes, send_request
from tests.video_helpers import encode_video, make_numbered_image

pytestmark = pytest.mark.usefixtures("without_learner")


@pytest.fixture
def images(tmp_path):
    return write_tree(tmp_path / "images", {f"{index}.png": None for index in range(4)})


def save_frame(link, index, boxes):
    version = send_request(f"{link}frames/{index}")[1]["version"]
    body = {"version": version, "status": "confirmed", "boxes": boxes}
    return send_request(f"{link}frames/{index}", body)


def test_invalid_requests_change_nothing(images):
    with label(images, classes="tip", port=0) as page:
        original_tree = read_tree(images)
        for change in ({"name": "other"}, {"x2": 1.5}, {"x2": 0.25}, {"y1": float("nan")}):
            assert save_frame(page.link, 0, [BOX._asdict() | change])[0] == 400
        assert send_request(f"{page.link}frames/4")[0] == 404
        assert send_request(f"{page.link}classes", {"names": ["x" * 65]})[0] == 400
        # Another site can send a POST without asking the server first.
        assert send_request(f"{page.link}classes", {"names": ["x"]}, "POST")[0] == 405
        assert read_tree(images) == original_tree


def test_other_host_requires_the_secret_link(images, monkeypatch):
    def create_exposed_listener(host, port):
        listener = Listener(host, port)
        listener.is_loopback = False
        return listener

    monkeypatch.setattr(command, "Listener", create_exposed_listener)
    with label(images, classes="tip", port=0) as page:
        base_url = re.fullmatch(r"(.*/)[0-9a-f]{32}/", page.link)[1]
        for path in ("", "progress", "frames/0/image", f"{'0' * 32}/frames/0/image"):
            assert send_request(base_url + path)[0] == 404
        assert save_frame(page.link, 0, [BOX._asdict()])[0] == 200


def test_unusable_input_is_refused(tmp_path, images):
    video = encode_video(tmp_path / "a.mp4", [make_numbered_image(1)] * 2)
    with pytest.raises(DataError, match="surgsynth prepare"), label(video, port=0):
        pass
    model = write_untrained_model(tmp_path / "model", "detection", "yolov5n", classes={"hook": 1})
    with pytest.raises(ParameterError, match="`model` detects hook"):
        label(images, classes="tip", model=model, port=0).__enter__()
    with label(images, model=model, port=0) as page:
        assert page.classes == ["hook"]


def test_killed_server_loses_no_acknowledged_label(images):
    generator = random.Random(0)
    acknowledged = [None] * 4
    for _ in range(2):
        arguments = [*COMMAND_PREFIX, "label", images, "--classes=tip", "--port=0", "--json"]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
            try:
                link = json.loads(process.stdout.readline())["link"]
                kill_step = generator.randrange(8, 24)
                for step in count():
                    if step == kill_step:
                        threading.Timer(generator.uniform(0, 0.05), process.kill).start()
                    index = generator.randrange(4)
                    in_flight = (Box("tip", 0, 0, 0.5, generator.randint(1, 16) / 16),) * (step % 3)
                    try:
                        status, _ = save_frame(link, index, [box._asdict() for box in in_flight])
                    except (OSError, HTTPException):
                        break
                    assert status == 200
                    acknowledged[index] = in_flight
            finally:
                process.kill()
        assert step >= kill_step
        stored = read_boxes(images)
        if stored[index] == in_flight:
            acknowledged[index] = in_flight
        assert stored == acknowledged
