"""Real processes on loopback, and simulated devices, against one process with one device."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.checkpoints import write_timm
from tests.helpers import ROOT, read_csv, write_blobs, write_image

TRAIN = ["--config=mlp", "--config.data.source=blobs.npz", "--config.model.hidden=256"]
TRAIN += ["--config.batch_size=8", "--config.model.dropout=0.1", "--config.eval_every=2"]
ENDLESS = [*TRAIN, "--config.steps=100000", "--config.eval_every=50", "--workdir=run"]


@pytest.fixture
def start():
    """Starts the command on each of `hosts` processes, or only on those in `only`."""
    started = []

    def call(*arguments, hosts=2, devices=1, only=None, program=("-m", "research.main")):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
        environment |= {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        for number in only or range(hosts):
            place = [f"--hosts={number}/{hosts}@127.0.0.1:{port}"] * (hosts > 1)
            command = [sys.executable, *program, *arguments, *place]
            started.append(
                subprocess.Popen(
                    command,
                    env=environment,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
            )
        return started[-len(only or range(hosts)) :]

    yield call
    for process in started:
        process.kill()
        process.communicate()


def ends(processes):
    outputs = [process.communicate(timeout=100)[0] for process in processes]
    return [process.returncode for process in processes], outputs


def finish(processes):
    statuses, outputs = ends(processes)
    assert not any(statuses), outputs
    return outputs


def wait_for_steps(processes, least=1):
    while not (path := Path("run/metrics.jsonl")).exists() or path.read_text().count("\n") < least:
        assert all(process.poll() is None for process in processes), ends(processes)
        time.sleep(0.05)


def assert_same_run(ours, theirs):
    lines = [Path(run, "metrics.jsonl").read_text().splitlines() for run in (ours, theirs)]
    for a, b in zip(*(map(json.loads, own) for own in lines), strict=True):
        assert (a["split"], a["step"], a.get("count")) == (b["split"], b["step"], b.get("count"))
        assert a["loss"] == pytest.approx(b["loss"], rel=1e-4)


def write_photos(count=16):
    for split, size in (("train", count), ("val", 5), ("test", 5)):
        for number in range(size):
            write_image(f"photos/{split}/{number % 2}/{number}.png")
    return "--config.data.source=photos"


def test_two_hosts_each_read_their_share_and_train_as_one_does(start, command, hasty):
    flags = [*TRAIN, write_photos(), "--config.epochs=2", "--config.data.memory_gb=1e-9"]
    logging_reads = (
        "import os, runpy, sys\n"
        "log = open(f'reads{sys.argv[-1][8]}', 'w', buffering=1)\n"
        "sys.addaudithook(lambda event, given: event == 'open' and print(given[0], file=log))\n"
        "runpy.run_module('research.main', run_name='__main__')"
    )
    flags += ["--config.normalize=unit"]
    both = start(
        *flags, "--config.shard_parameters=true", "--workdir=two", program=("-c", logging_reads)
    )
    assert command(*flags, "--workdir=one")[0] == 0
    assert "Test" not in finish(both)[1]
    assert_same_run("two", "one")
    assert json.loads(Path("two/cost.json").read_text())["devices"] == ["cpu", "cpu"]
    for host in "01":  # Alone, it would be 16 to check and 16 in each of two epochs.
        assert 16 <= Path(f"reads{host}").read_text().count("/train/") < 48


@pytest.mark.slow
@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize(
    "model", [["--config.model.name=vit_micro"], ["--config.model.name=resnet_micro"]]
)
def test_eight_devices_and_two_hosts_train_as_one_device_does(start, model, sharded):
    write_blobs(count=44, shape=(8, 8, 3))
    flags = ["--config=vit", "--config.data.source=blobs.npz", "--config.batch_size=16", *model]
    flags += ["--config.epochs=2", "--config.optimizer.name=sgd", "--config.augment.mixup=0.5"]
    flags.append("--config.precision=float32")  # Rounding in bfloat16 is over the tolerance.
    finish(start(*flags, "--workdir=one", hosts=1))
    flags.append(f"--config.shard_parameters={sharded}")
    finish(start(*flags, "--workdir=eight", hosts=1, devices=8))
    finish(start(*flags, "--workdir=two", devices=2))
    assert_same_run("eight", "one")
    assert_same_run("two", "one")


@pytest.mark.slow
@pytest.mark.parametrize("config", ["knn", "logistic"])
def test_two_hosts_share_out_features_and_give_one_hosts_predictions(start, config):
    write_timm()
    flags = [f"--config={config}", write_photos(40), "--config.features=hub"]
    finish(start(*flags, "--workdir=two"))
    finish(start(*flags, "--workdir=one", hosts=1))
    for ours, theirs in zip(
        *(read_csv(f"{n}/predictions.csv") for n in ("two", "one")), strict=True
    ):
        assert ours["prediction"] == theirs["prediction"]
        assert float(ours["probability"]) == pytest.approx(float(theirs["probability"]), abs=1e-3)


def test_two_hosts_find_the_very_neighbours_of_one_even_among_ties(start, command):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 2, (120, 2, 2, 1), np.uint8), rng.integers(0, 3, 120)
    np.savez("ties.npz", x_train=x[:101], y_train=y[:101], x_test=x[101:], y_test=y[101:])
    flags = ["--config=knn", "--config.data.source=ties.npz", "--config.k=60", "--config.metric=l2"]
    both = start(*flags, "--workdir=two")
    assert command(*flags, "--workdir=one")[0] == 0
    finish(both)
    assert read_csv("two/predictions.csv") == read_csv("one/predictions.csv")
    with np.load("two/exhibits.npz") as ours, np.load("one/exhibits.npz") as theirs:
        assert ours["neighbor_names"].tolist() == theirs["neighbor_names"].tolist()


@pytest.mark.slow
def test_a_signal_to_one_host_saves_on_all_and_another_layout_resumes(start):
    write_blobs()
    flags = [*ENDLESS, "--config.steps=600", "--config.shard_parameters=true"]
    wait_for_steps(both := start(*flags))
    both[1].send_signal(signal.SIGTERM)
    statuses, outputs = ends(both)
    assert statuses == [143, 143]
    step = outputs[0].partition("Saved step ")[2].partition(".")[0]
    assert f"Resuming from step {step} of 600" in finish(start(*flags, hosts=1, devices=4))[0]
    finish(start(*flags, "--workdir=whole", hosts=1))
    assert_same_run("run", "whole")


@pytest.mark.slow
@pytest.mark.parametrize("killed", [0, 1])
def test_when_one_host_is_killed_the_other_says_so_and_the_command_resumes(start, killed):
    write_blobs()
    flags = [*ENDLESS, "--config.steps=1000", "--config.checkpoint_every=50"]
    wait_for_steps(both := start(*flags), least=4)
    both[killed].kill()
    statuses, outputs = ends(both)
    assert statuses[1 - killed] != 0
    assert "Another host has failed" in outputs[1 - killed].splitlines()[-1]
    assert "Traceback" not in outputs[1 - killed]
    assert "Resuming from step" in finish(start(*flags))[0]


@pytest.mark.slow
@pytest.mark.parametrize("present", [0, 1])
def test_a_missing_peer_is_named(start, present):
    (status,), (output,) = ends(start(*ENDLESS, "--hosts_timeout=2", only=[present]))
    assert status != 0
    assert "Not every host joined" in output.splitlines()[-1]


@pytest.mark.slow
def test_hosts_with_other_pixels_under_the_same_names_are_refused(start):
    write_photos()
    shutil.copytree("photos", "other/photos")
    for path in Path("other").rglob("*.png"):
        write_image(path)
    second_elsewhere = (
        "import os, runpy, sys\n"
        "os.chdir('other' if '=1/' in sys.argv[-1] else '.')\n"
        "runpy.run_module('research.main', run_name='__main__')"
    )
    statuses, outputs = ends(start(*TRAIN, write_photos(), program=("-c", second_elsewhere)))
    assert all(statuses)
    assert "differ in the files of the source" in outputs[0]


@pytest.mark.slow
def test_a_batch_that_the_hosts_cannot_share_is_refused_with_the_cure(start):
    write_blobs()
    statuses, outputs = ends(start(*ENDLESS, "--config.batch_size=7"))
    assert all(statuses)
    assert "Make it a multiple of 2" in outputs[0]
