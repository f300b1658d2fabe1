"""A stand-in for gcloud. Each host is a folder, and the slice's state is a file."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

words = [word for word in sys.argv[2:] if not word.startswith("--")]
flags = dict(word[2:].partition("=")[::2] for word in sys.argv[2:] if word.startswith("--"))
cloud = Path(os.environ["CLOUD"])
state, machines = cloud / "state", ["slice-a", "slice-b"]
with (cloud / "calls").open("a") as calls:
    calls.write(json.dumps(sys.argv[1:]) + "\n")
now = state.read_text().strip() if state.exists() else ""


def chosen(target):
    worker = flags.get("worker")
    names = [target] if worker is None else machines if worker == "all" else [machines[int(worker)]]
    return [cloud / "hosts" / name for name in names]


if "create" in words and words[0] in ("tpus", "instance-groups"):
    state.write_text("up")
    for machine in machines:
        (cloud / "hosts" / machine / "research/.venv/bin").mkdir(parents=True)
        shutil.copy(cloud / "python", cloud / "hosts" / machine / "research/.venv/bin")
elif "delete" in words and words[0] in ("tpus", "instance-groups"):
    state.unlink()
    shutil.rmtree(cloud / "hosts")
elif "list" in words and now:
    print({"up": "ACTIVE", "preempted": "SUSPENDED"}[now] if words[0] == "tpus" else "slice")
elif "list-instances" in words:
    states = ["RUNNING", "RUNNING" if now == "up" else "TERMINATED"]
    print(*(states if "Status" in flags["format"] else machines[::-1]), sep="\n")
elif "scp" in words:
    target, _, name = words[-1].partition(":")
    for home in chosen(target):
        shutil.copy(words[-2], home / name)
elif "ssh" in words:
    ends = [subprocess.call(flags["command"], shell=True, cwd=home) for home in chosen(words[-1])]
    sys.exit(max(ends))
