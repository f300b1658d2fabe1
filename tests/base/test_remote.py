"""Run folders on object storage, for which fsspec's file system in memory stands in."""

import json
import uuid

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import research
from research import report
from research.base import remote
from research.base.errors import BusyError
from tests.helpers import write_blobs

pytestmark = pytest.mark.usefixtures("hasty")
MLP = ["--config=mlp", "--config.data.source=blobs.npz", "--config.model.hidden=4"]
MLP += ["--config.steps=6", "--config.checkpoint_every=2"]
STORE = fsspec.filesystem("memory")


@pytest.fixture
def url():
    yield f"memory://{uuid.uuid4().hex}/run"
    remote.discard()


@pytest.fixture
def elsewhere(command):
    """Runs a command as if on a machine that has never seen the folder."""

    def call(*arguments, **more):
        remote.discard()
        return command(*arguments, **more)

    return call


def test_a_run_cut_off_while_uploading_resumes_elsewhere(url, elsewhere, monkeypatch):
    arrays, put, sent = write_blobs(), MemoryFileSystem.put_file, []

    def failing(self, file, key, **more):
        sent.append(key)
        if sum("checkpoints/4/" in key for key in sent) > 3:
            raise ConnectionError("Connection reset")
        put(self, file, key, **more)

    with monkeypatch.context() as patch:
        patch.setattr(MemoryFileSystem, "put_file", failing)
        code, output = elsewhere(*MLP, f"--workdir={url}")
    assert (code, output.splitlines()[-1]) == (1, f"error: Could not use {url}: Connection reset.")
    code, output = elsewhere(*MLP, f"--workdir={url}")
    assert "Resuming from step 2" in output
    assert f"{url}/report.html" in output
    assert not STORE.find(f"{url}/checkpoints/2")
    assert elsewhere(*MLP, "--workdir=local")[0] == 0
    local = research.load("local")
    assert json.loads(STORE.cat(f"{url}/result.json")) == local.result
    assert (research.load(url).predict(arrays["x_test"]) == local.predict(arrays["x_test"])).all()
    assert "already finished" in elsewhere(*MLP, f"--workdir={url}")[1]


def test_a_run_that_ends_elsewhere_meanwhile_is_not_done_again(url, elsewhere, command):
    write_blobs()
    flags = ["--config=knn", "--config.data.source=blobs.npz", "--config.k=1", f"--workdir={url}"]
    assert elsewhere(*flags)[0] == 0
    (remote.local(url) / "result.json").unlink()  # As if it had been copied before that came.
    assert "already finished" in command(*flags)[1]


def test_shards_of_a_study_meet_in_the_bucket(url, elsewhere):
    write_blobs()
    flags = ["--config=knn", "--config.data.source=blobs.npz", "--sweep=k=1,5", f"--workdir={url}"]
    for shard, tested in (("0/2", 0), ("1/2", 1)):
        assert elsewhere(*flags, "--config.metric=l1", f"--shard={shard}")[0] == 0
        assert len(STORE.glob(f"{url}/runs/*/predictions.csv")) == tested
    STORE.rm(f"{url}/table.csv")
    assert elsewhere(url, module=report)[0] == 0
    assert len(STORE.cat(f"{url}/table.csv").splitlines()) == 3


def test_other_files_are_refused_and_fresh_goes_beside_them(url, elsewhere):
    write_blobs()
    STORE.pipe(f"{url}/thesis.tex", b"mine")
    flags = ["--config=knn", "--config.data.source=blobs.npz", "--config.k=1", f"--workdir={url}"]
    assert f"{url} holds files that are not a run's" in elsewhere(*flags)[1]
    assert elsewhere(*flags, "--config.metric=l1", "--fresh")[0] == 0
    assert STORE.exists(f"{url}-2/result.json")
    assert len(STORE.find(url)) == 1


def test_a_writer_stops_once_another_has_taken_over(url):
    (folder := remote.local(url)).mkdir(parents=True)
    remote.take(folder)
    STORE.pipe(f"{url}/.owner", b"another")
    (folder / "result.json").touch()
    with pytest.raises(BusyError, match="taken over"):
        remote.push(folder)
    remote.push(folder.parent)
    assert not STORE.exists(f"{url}/result.json")
