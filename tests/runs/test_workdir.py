import json
import subprocess
import sys
from pathlib import Path

import pytest

from research.base.errors import UserError
from research.experiments.configs import KNNExperiment
from research.runs.record import make_record
from research.runs.workdir import Workdir


def record(k=5, data="abc", source="sample"):
    config = KNNExperiment(k=k)
    config.data.source = source
    return make_record("knn", config, {"class_names": [], "fingerprint": {"train": data}}, ("knn",))


def finish(destination, run):
    with destination.claim(run) as folder:
        if not folder.finished:
            folder.write_result({"k": run["config"]["k"]})
    return folder.path


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (record(k=3), "k was 5, now 3"),
        (record(data="xyz"), r"the data changed \(train\)"),
        (
            record() | {"code": record()["code"] | {"knn/votes.py": "0"}},
            r"code changed \(knn/votes.py",
        ),
    ],
)
def test_a_different_run_is_refused_with_the_difference(other, message):
    finish(Workdir("knn", "run"), record())
    before = contents("run")
    with pytest.raises(UserError, match=message):
        finish(Workdir("knn", "run"), other)
    assert contents("run") == before


def test_data_that_has_only_moved_is_the_same_run():
    finish(Workdir("knn", "run"), record(source="/old"))
    with Workdir("knn", "run").claim(record(source="/new")) as folder:
        assert folder.finished


@pytest.mark.parametrize("name", ["thesis.tex", "config.json", "result.json"])
def test_a_folder_of_other_files_is_left_untouched(name):
    Path("mine").mkdir()
    Path("mine", name).write_text("{}")
    with pytest.raises(UserError, match=f"not a run's \\({name}\\)"):
        finish(Workdir("knn", "mine"), record())
    assert contents("mine") == {name: b"{}"}


def test_a_repeated_command_finds_its_run_even_after_fresh():
    first = finish(Workdir("knn"), record())
    assert first.parent == Path("runs")
    assert finish(Workdir("knn"), record()) == first
    assert finish(Workdir("knn"), record(k=3)) != first
    second = finish(Workdir("knn", fresh=True), record(data="xyz"))
    assert second == Path(f"{first}-2")
    assert finish(Workdir("knn"), record(data="xyz")) == second


def test_a_live_process_holds_its_folder_and_a_killed_one_does_not():
    Path("run").mkdir()
    hold = "import filelock\nwith filelock.FileLock('run/.lock'): input('held\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(UserError, match="Another process is using run"):
            finish(Workdir("knn", "run"), record())
        other.kill()
    assert "result.json" in contents(finish(Workdir("knn", "run"), record()))


def test_the_folder_is_held_until_the_run_ends():
    with Workdir("knn", "run").claim(record()), pytest.raises(UserError, match="Another"):
        finish(Workdir("knn", "run"), record())


def test_a_run_from_a_later_release_is_refused():
    Path("run").mkdir()
    Path("run/config.json").write_text(json.dumps(record() | {"format_version": 99}))
    with pytest.raises(UserError, match="later release"):
        finish(Workdir("knn", "run"), record())
