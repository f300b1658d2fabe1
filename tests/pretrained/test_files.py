"""Fetching, from a stand-in for the hub on this machine."""

import http.server
import socket
import threading
import zlib
from pathlib import Path

import pytest
from huggingface_hub import constants

from research import pretrained
from research.base.errors import UserError
from tests.checkpoints import CLASSES, write_transformers

_GETADDRINFO, _COMMIT = socket.getaddrinfo, "c" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        repository, _, rest = self.path.partition("/resolve/")
        path = Path("served" + repository, rest.partition("/")[2])
        content = path.read_bytes() if path.exists() else b""
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", _COMMIT)
        self.send_header("ETag", f'"{zlib.crc32(content)}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    def loopback_only(host, *rest, **more):
        assert host == "127.0.0.1"
        return _GETADDRINFO(host, *rest, **more)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template}
    settings |= {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": False}
    settings |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_DISABLE_TELEMETRY": True}
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "*")
    yield server
    server.shutdown()
    server.server_close()


def test_a_model_is_fetched_once_and_then_needs_no_network(hub):
    write_transformers("served/some/model")
    assert pretrained.load("some/model").class_names == [*CLASSES]
    hub.shutdown()
    hub.server_close()
    assert pretrained.load("some/model").class_names == [*CLASSES]
    with pytest.raises(UserError, match=r"Could not fetch some/other .*refused"):
        pretrained.load("some/other")


def test_an_unknown_name_and_missing_weights_are_told_apart(hub):
    with pytest.raises(UserError, match="has no such model"):
        pretrained.load("some/model")
    (write_transformers("served/some/model") / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"some/model has no model\.safetensors"):
        pretrained.load("some/model")
