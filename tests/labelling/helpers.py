import json
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from surgsynth import open_dataset
from surgsynth.core.types import Box

BOX = Box("tip", 0.25, 0.25, 0.5, 0.75)


def send_request(url, body=None, method=None, headers=None):
    """Return the status, and the JSON value or the error's text."""
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, headers or {}, method=method or ("PUT" if data else "GET"))
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return response.status, json.load(response)
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


def save_boxes(store, index, boxes, status="confirmed"):
    return store.save_frame(index, store.read_frame(index).version, status, tuple(boxes))


def read_boxes(directory):
    """Return each frame's boxes, as every other command reads them."""
    return [frame.boxes for frame in open_dataset(directory)]
