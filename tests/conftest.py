import socket
import sys

import jax
import pytest

from research import configure_process, main
from research.base.flags import run_command
from research.data.config import DataConfig
from research.data.dataset import load_dataset

# So that whatever a test trains goes through a real mesh, in whichever order the tests run.
jax.config.update("jax_num_cpu_devices", 2)
configure_process()  # Commands run in this process, and would do so in the middle of the tests.


@pytest.fixture(scope="session", autouse=True)
def _compiled_once(tmp_path_factory, worker_id):
    """Many tests compile the same programs, in this process and in others."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "compiled"
    settings = {
        "compilation_cache_dir": str(folder),
        "persistent_cache_min_compile_time_secs": 0.02,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            jax.config.update(f"jax_{name}", value)
            patch.setenv(f"JAX_{name.upper()}", str(value))
        yield


@pytest.fixture(autouse=True)
def _isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own working folder and cache, and no network."""

    def refuse(*arguments, **_):
        pytest.fail(f"Tried to use the network: {arguments}")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RESEARCH_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.fixture
def hasty(monkeypatch):
    """For programs that take far longer to optimise than to run."""
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a command in this process, and gives its exit status and what it printed."""

    def call(*arguments, module=main):
        monkeypatch.setattr(sys, "argv", ["research", *map(str, arguments)])
        capsys.readouterr()
        try:
            run_command(module.main)
        except SystemExit as stop:
            return stop.code, capsys.readouterr().err
        return 0, "".join(capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def sample():
    return load_dataset(DataConfig())
