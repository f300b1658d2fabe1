import socket

import pytest

from research.data.config import DataConfig
from research.data.dataset import load_dataset


@pytest.fixture(autouse=True)
def _isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own working folder and cache, and no network."""

    def refuse(*arguments, **_):
        pytest.fail(f"Tried to use the network: {arguments}")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RESEARCH_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.fixture(scope="session")
def sample():
    return load_dataset(DataConfig())
