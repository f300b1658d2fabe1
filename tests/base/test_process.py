"""Library calls leave the process alone."""

import subprocess
import sys

import pytest

from tests.helpers import ROOT, write_tree

PROGRAM = """
import ctypes, logging, os, sys, warnings
import jax, numpy as np, orbax.checkpoint

def settings():
    absl, ours = logging.getLogger("absl"), [f for f in warnings.filters if "PIL" in str(f)]
    hooks = sys.unraisablehook, absl.level, list(absl.filters), list(logging.root.handlers)
    return dict(jax.config.values), dict(os.environ), hooks, ours, list(tuned)

class Libc(ctypes.CDLL):
    def mallopt(self, *arguments):
        tuned.append(arguments)

tuned, ctypes.CDLL = [], Libc
before = settings()
import research
if sys.argv[1] == "configured":
    research.configure_process()
for run in ("mlp", "knn"):
    research.load(run).predict(["data/ant/0.png"])
research.base.log.info("progress")
research.base.log.warning("surprise")
print([number for number, pair in enumerate(zip(before, settings())) if pair[0] != pair[1]])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The allocator is tuned only on Linux.")
def test_only_a_configured_process_is_changed(command, monkeypatch):
    write_tree("data", ["ant", "bee"], 10)
    for name, key in (("mlp", "steps=1"), ("knn", "k=1")):
        flags = f"--config={name}", f"--config.{key}", "--config.data.source=data"
        assert command(*flags, f"--workdir={name}")[0] == 0
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")

    def run(how):
        ended = subprocess.run([sys.executable, "-c", PROGRAM, how], capture_output=True, text=True)
        return ended.stdout, ended.stderr

    changed, messages = run("plain")
    assert (changed, "progress" in messages, "surprise" in messages) == ("[]\n", False, True)
    assert run("configured") == ("[0, 2, 3, 4]\n", "progress\nsurprise\n")
