import hashlib
import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from surgsynth import SurgsynthError
from surgsynth.utils.weights import WEIGHTS_DIRECTORY_VARIABLE, PinnedWeights, fetch_weights
from tests.helpers import write_tree

CONTENT = b"published weights"
WEIGHTS = PinnedWeights("publisher/network", 40 * "a", hashlib.sha256(CONTENT).hexdigest())
ANONYMOUS_HEADERS = {
    *("host", "accept", "accept-encoding", "connection", "user-agent"),
    "x-hf-download-counter",  # always "1"
    "x-amzn-trace-id",  # random for each request
}


class MockHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.path, {k.lower(): v for k, v in self.headers.items()}))
        is_served = f"/resolve/{self.server.revision}/" in self.path
        self.send_response(200 if is_served else 404)
        self.send_header("Content-Length", str(len(self.server.content)))
        if is_served:
            self.send_header("ETag", hashlib.sha256(self.server.content).hexdigest())
            self.send_header("X-Repo-Commit", self.server.commit)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content)

    def log_message(self, *arguments):
        """Requests are recorded in `server.requests`."""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.requests = []
        server.content = CONTENT
        server.revision = server.commit = WEIGHTS.revision
        endpoint = f"http://127.0.0.1:{server.server_port}"
        overrides = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "AGENT_HARNESSES_PATH": str(tmp_path / "harnesses.json"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10**9,  # as a user sets it to mean no timeout
            "HF_HUB_DISABLE_TELEMETRY": False,
            "HF_HUB_DISABLE_XET": False,
        }
        for name, value in overrides.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", "hf_dummy")
        monkeypatch.delenv(WEIGHTS_DIRECTORY_VARIABLE, raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_download_sends_no_token_or_telemetry(hub):
    environment = dict(os.environ)
    assert fetch_weights(WEIGHTS).read_bytes() == CONTENT
    expected_path = f"/publisher/network/resolve/{WEIGHTS.revision}/model.safetensors"
    assert {path for path, _ in hub.requests} == {expected_path}
    for _, headers in hub.requests:
        assert headers.keys() <= ANONYMOUS_HEADERS
        assert headers["user-agent"] == "surgsynth"
    assert dict(os.environ) == environment
    assert not constants.HF_HUB_DISABLE_TELEMETRY
    assert not constants.HF_HUB_DISABLE_XET


@pytest.mark.parametrize(("revision", "commit"), [2 * [WEIGHTS.revision], ["main", 40 * "b"]])
def test_cached_weights_are_not_requested_or_hashed_again(hub, monkeypatch, revision, commit):
    hub.revision = revision
    hub.commit = commit
    path = fetch_weights(WEIGHTS)
    hub.requests.clear()
    monkeypatch.delattr(hashlib, "file_digest")
    assert fetch_weights(WEIGHTS) == path
    assert not hub.requests


def test_download_with_wrong_digest_is_rejected_on_every_call(hub):
    hub.content = b"other weights"
    for _ in range(2):
        with pytest.raises(SurgsynthError, match=f"expected {WEIGHTS.sha256}"):
            fetch_weights(WEIGHTS)


def test_corrupt_cached_file_is_downloaded_again(hub):
    fetch_weights(WEIGHTS).write_bytes(CONTENT[:5])
    assert fetch_weights(WEIGHTS).read_bytes() == CONTENT


def test_failed_download_names_the_pinned_url(hub):
    missing = replace(WEIGHTS, revision=40 * "c")
    with pytest.raises(SurgsynthError, match=f"could not be fetched.*{missing.url}"):
        fetch_weights(missing)


def test_weights_directory_is_verified_except_for_custom_weights(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv(WEIGHTS_DIRECTORY_VARIABLE, str(tmp_path))
    write_tree(tmp_path, {"network.safetensors": "custom"})
    assert fetch_weights(WEIGHTS).read_text() == "custom"
    assert "not the published network" in caplog.text
    write_tree(tmp_path, {"network/model.safetensors": "truncated"})
    with pytest.raises(SurgsynthError, match=f"expected {WEIGHTS.sha256}"):
        fetch_weights(WEIGHTS)
    write_tree(tmp_path, {"network/model.safetensors": CONTENT})
    assert fetch_weights(WEIGHTS).read_bytes() == CONTENT


def test_module_does_not_import_torch():
    program = "import sys, surgsynth.utils.weights; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
