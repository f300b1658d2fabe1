"""Finding Python, and running without the libraries that have no build for Python 3.15."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.checkpoints import write_timm
from tests.helpers import ROOT, write_tree

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def make(*arguments, **programs):
    """Runs make in a bare copy of the checkout, with only these scripts and a few tools on PATH."""
    shutil.copytree(ROOT / "scripts", "scripts")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, name)
    Path(".python-version").write_text(VERSION)
    Path("bin").mkdir()
    for tool in ("bash", "cat", "make"):
        Path("bin", tool).symlink_to(shutil.which(tool))
    for name, script in programs.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    environment = {"PATH": os.path.abspath("bin")}
    command = ["make", "--dry-run", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    "programs",
    [
        {f"python{VERSION}": f'exec {sys.executable} "$@"'},
        {"python3": f'exec {sys.executable} "$@"'},
        {f"python{VERSION}": "exit 127", "pyenv": f"echo {sys.prefix}"},  # A shim that is not on.
        {"python3": "exit 1", "uv": f"echo {sys.executable}"},
    ],
    ids=["by version", "python3", "pyenv", "uv"],
)
def test_make_finds_python(programs):
    done = make(".venv/bin/python", **programs)
    assert done.stdout.startswith(f"{sys.prefix}/bin/python"), done.stderr
    assert done.stdout.endswith(" -m venv .venv\n")


def test_without_that_python_make_says_how_to_get_it():
    done = make("demo")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert f"`uv python install {VERSION}`" in done.stderr


def test_another_version_of_python_is_not_taken():
    found = [ROOT / "scripts/find_python.sh", "3.1"]
    environment = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin"}
    assert subprocess.run(found, env=environment, capture_output=True, check=False).stdout == b""


@pytest.fixture
def as_on_python_3_15(monkeypatch):
    for module in ("grain", "tensorflow_datasets"):
        monkeypatch.setitem(sys.modules, module, None)


@pytest.mark.usefixtures("as_on_python_3_15")
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["source=tfds:cifar10"], "A tfds: source needs tensorflow_datasets"),
        (["source=photos", "memory_gb=1e-7"], "Streaming 2.16e-06 GB of images needs grain"),
    ],
)
def test_a_feature_that_lacks_its_library_says_so_before_any_work(keys, message, command):
    write_tree("photos", "ab", 10)
    status, output = command("--config=knn", *(f"--config.data.{key}" for key in keys))
    assert (status, len(output.splitlines())) == (1, 1)
    assert message in output
    assert "under Python 3.14" in output


@pytest.mark.usefixtures("as_on_python_3_15", "hasty")
def test_small_images_that_a_model_enlarges_need_no_streaming(command):
    write_tree("photos", "ab", 10)
    flags = ["--config.data.source=photos", f"--config.features={write_timm()}", "--config.k=1"]
    assert command("--config=knn", *flags)[0] == 0
