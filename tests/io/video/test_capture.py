import socket
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from surgsynth import ResourceError
from surgsynth.core.stereo import SIDE_BY_SIDE
from surgsynth.data.sources import FrameSource, StereoOptions
from tests.video_helpers import write_numbered_video


def test_stream_is_a_frame_source(tmp_path):
    content = write_numbered_video(tmp_path / "a.ts", 20).read_bytes()

    def send_video():
        connection, _ = server.accept()
        with connection:
            connection.sendall(content)

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(30)
        pool.submit(send_video)
        url = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        source = FrameSource.from_capture(f"{url}?key=secret", StereoOptions(SIDE_BY_SIDE))
        start_time = time.monotonic()
        frames = list(source.iter_frames())
    assert source.name == url
    assert source.estimate_frame_count(every=0) is None
    assert len(frames) == 20
    assert start_time <= frames[0].time <= frames[-1].time <= time.monotonic()
    assert [image.shape for image in frames[0].load_images()] == [(96, 80, 3)] * 2


@pytest.mark.parametrize(("options", "expected"), [({}, "30"), ({"framerate": "60"}, "60")])
def test_mac_camera_is_opened_at_a_whole_frame_rate(monkeypatch, options, expected):
    def refuse_to_open(address, mode, driver, options, timeout):
        raise OSError(f"{driver} at {options['framerate']}")

    monkeypatch.setattr("av.open", refuse_to_open)
    monkeypatch.setattr("surgsynth.io.video.capture.sys", SimpleNamespace(platform="darwin"))
    with pytest.raises(ResourceError, match=f"avfoundation at {expected}"):
        next(FrameSource.from_capture("0", StereoOptions(), options).iter_frames())


def test_srt_error_names_the_missing_protocol():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        url = f"srt://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(ResourceError, match=r"without SRT.*udp://"):
            next(FrameSource.from_capture(url, StereoOptions()).iter_frames())
