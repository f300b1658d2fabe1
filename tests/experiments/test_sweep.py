import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import research
from research import report
from tests.helpers import ROOT, read_csv, run_module, trained, true_predictions, write_blobs

BASE = ["--config=mlp", "--workdir=study"] + [
    f"--config.{key}"
    for key in (
        "data.source=blobs.npz",
        "data.validation_fraction=0.3",
        "model.hidden=8",
        "steps=30",
        "batch_size=16",
    )
]
RATES, SEEDS = "--sweep=optimizer.learning_rate=1e-4,3e-2", "--sweep=seed=0,1"


@pytest.fixture(autouse=True)
def _data(_isolated):
    write_blobs()


def results():
    return {
        path.parent.name[:-17]: json.loads(path.read_text())
        for path in Path("study/runs").glob("*/result.json")
    }


def stamps():
    return {path: path.stat().st_mtime_ns for path in Path("study/runs").glob("*/cost.json")}


def weights(run):
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(run.variables)])


@pytest.mark.parametrize("seeds", [3, pytest.param(5, marks=pytest.mark.slow)])
def test_stacked_runs_share_one_step_match_lone_ones_and_outlive_a_diverged_one(seeds):
    """In a process of its own, which has one device."""
    keys = {
        "model__dropout": 0.2,
        "augment__mixup": 0.5,
        "optimizer__l2": 2,
        "data__validation_fraction": 0.3,
    }
    flags = [f"--config.{key.replace('__', '.')}={value}" for key, value in keys.items()]
    axes = ["--sweep=model.initializer=he,xavier", "--sweep=optimizer.learning_rate=0.01,1e30"]
    # Three seeds give stacks of runs with different batches. Two more give stacks that share them.
    for count in sorted({3, seeds}):
        done = run_module(
            "research.main",
            *BASE,
            *flags,
            *axes,
            f"--sweep=seed={','.join(map(str, range(count)))}",
            JAX_LOG_COMPILES="1",
            JAX_DISABLE_MOST_OPTIMIZATIONS="1",
        )
        assert done.returncode == 0, done.stderr[-3000:]
        assert "Compiling jit(vmapped_train_steps)" in done.stderr, count
        assert "Compiling jit(train_steps)" not in done.stderr
        assert done.stderr.count("Compiling jit(vmapped_train_steps)") <= 2
    assert f"0 of {seeds} ({seeds} diverged)" in done.stdout
    for initializer, seed in (("he", 0), ("xavier", seeds - 1)):
        (member,) = Path("study/runs").glob(
            f"initializer-{initializer}-learning_rate-0.01-seed-{seed}-*"
        )
        own = {"model__initializer": initializer, "seed": seed, "optimizer__learning_rate": 0.01}
        recipe = {
            "model__hidden": 8,
            "steps": 30,
            "label_smoothing": 0.1,
            "optimizer__weight_decay": 0.1,
        }
        alone = trained(workdir=f"alone{seed}", **keys, **own, **recipe)
        np.testing.assert_allclose(weights(research.load(member)), weights(alone), atol=1e-5)


@pytest.mark.usefixtures("hasty")
def test_only_the_winner_is_tested_until_final_and_nothing_is_trained_twice(command):
    assert command(*BASE, RATES, SEEDS)[0] == 0
    assert {name for name, result in results().items() if "test" in result} == {
        "learning_rate-0.03-seed-0",
        "learning_rate-0.03-seed-1",
    }
    assert len(list(Path("study/runs").glob("*/predictions.csv"))) == 2
    assert not list(Path("study/runs").glob("*/report.html"))
    before = stamps()

    status, output = command(*BASE, RATES + ",1e-3", "--sweep=seed=0,1,2")
    assert (status, "5 to run, and 4 done before" in output) == (0, True)
    assert [bool(row["test_mean"]) for row in read_csv("study/table.csv")] == [True, False, False]
    assert stamps().items() > before.items()
    before = stamps()

    for extra in (["--final"], []):
        assert command(*BASE, RATES + ",1e-3", "--sweep=seed=0,1,2", *extra)[0] == 0
        assert [row["test_runs"] for row in read_csv("study/table.csv")] == ["3"] * 3
    assert stamps() == before
    (member,) = Path("study/runs").glob("learning_rate-0.0001-seed-2-*")
    run, arrays = research.load(member), np.load("blobs.npz")
    assert run.result["test"]["accuracy"] == np.mean(
        run.predict(arrays["x_test"]).astype(int) == arrays["y_test"]
    )


def test_an_old_winners_test_is_hidden_once_it_has_lost(command):
    command(*BASE, "--sweep=optimizer.learning_rate=1e-5,1e-4")
    command(*BASE, "--sweep=optimizer.learning_rate=1e-5,1e-4,3e-2")
    assert sum("test" in result for result in results().values()) == 2
    assert [
        row["optimizer.learning_rate"] for row in read_csv("study/table.csv") if row["test_mean"]
    ] == ["0.03"]


def test_shards_divide_the_runs_and_the_last_one_concludes(command):
    output = command(*BASE, RATES, SEEDS, "--shard=1/2")[1]
    assert "2 of 4 runs are unfinished" in output
    assert ["test" in result for result in results().values()] == [False, False]
    command(*BASE, RATES, SEEDS, "--shard=2/2")
    assert sorted("test" in result for result in results().values()) == [False, False, True, True]


@pytest.mark.slow
def test_a_stopped_study_continues_to_the_same_numbers():
    def start(workdir):
        flags = [*BASE, RATES, SEEDS, "--config.steps=40000", f"--workdir={workdir}"]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.Popen(
            [sys.executable, "-m", "research.main", *flags],
            env=environment,
            text=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )

    process = start("study")
    while not any(path.stat().st_size for path in Path("study/runs").glob("*/metrics.jsonl")):
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(signal.SIGTERM)
    assert "The same command continues" in process.communicate()[1]
    assert (process.returncode, results()) == (143, {})
    assert "Resuming from step" in start("study").communicate()[1]
    start("whole").communicate()
    assert Path("study/table.csv").read_bytes() == Path("whole/table.csv").read_bytes()


def test_a_sweep_of_knn_validates_each_setting_as_brute_force_does(command):
    arrays = write_blobs()
    np.savez("blobs.npz", **arrays, x_val=arrays["x_test"] + 0.5, y_val=arrays["y_test"])
    flags = ["--config=knn", "--config.data.source=blobs.npz", "--workdir=study"]
    assert command(*flags, "--sweep=k=1,7,40", "--sweep=metric=l1,l2", SEEDS)[0] == 0
    rows = read_csv("study/table.csv")
    assert [row["runs"] for row in rows] == ["1"] * 6
    for row in rows:
        found = true_predictions(
            arrays["x_train"],
            arrays["y_train"],
            arrays["x_test"] + 0.5,
            int(row["k"]),
            row["metric"],
        )
        assert float(row["validation_mean"]) == np.mean(found == arrays["y_test"])
    untested = next(p for p in Path("study/runs").iterdir() if not (p / "predictions.csv").exists())
    assert command(untested, module=report)[0] == 0
    assert "has not tested" in (untested / "report.html").read_text()
    assert research.load(untested).predict(arrays["x_test"]).shape == (40,)


def test_variants_with_code_of_one_name_are_kept_apart_and_load_again(command):
    Path("mine.py").write_text(
        "import flax.linen as nn\n"
        "from research.experiments.catalog import shipped\n"
        "from research.experiments.study import Study\n"
        "def get_config():\n"
        "    net = lambda n: lambda num_classes: nn.Sequential([nn.Dense(n), nn.Dense(3)])\n"
        "    return Study(shipped('mlp'), {f'w{n}': {'model.module': net(n)} for n in (2, 5)})\n"
    )
    flags = ["--config.data.source=blobs.npz", "--config.steps=3", "--workdir=study"]
    assert command("--config=mine.py", *flags)[0] == 0
    Path("mine.py").unlink()
    for width in (2, 5):
        run = research.load(next(Path("study/runs").glob(f"w{width}-*")))
        assert run.variables["params"]["layers_0"]["kernel"].shape == (6, width)


def test_other_data_or_code_is_refused_before_anything_new_runs(command):
    command(*BASE, SEEDS)
    record = next(Path("study/runs").glob("*/config.json"))
    record.write_text(record.read_text().replace('"models/mlp.py": "', '"models/mlp.py": "0'))
    status, output = command(*BASE, "--sweep=seed=2,0,1")
    assert (status, "the code changed (models/mlp.py)" in output, len(results())) == (1, True, 2)
    assert "different code" in command("study", module=report)[1]
    assert command(*BASE, "--sweep=seed=2,0,1", "--any_code")[0] == 0
    assert "different code (models/mlp.py)" in Path("study/table.md").read_text().replace("\\", "")
    write_blobs(seed=1)
    assert "the data changed" in command(*BASE, SEEDS, "--any_code")[1]


def test_refits_that_are_all_the_same_fit_count_once(command):
    flags = ["--config=logistic", "--config.data.source=blobs.npz", "--workdir=study", "--final"]
    output = command(*flags, "--sweep=optimizer.l2=1,3000", "--sweep=data.seed=0,1")[1]
    rows = read_csv("study/table.csv")
    assert {(r["validation_runs"], r["test_runs"], r["test_std"]) for r in rows} == {("2", "1", "")}
    assert "count once" in output


def test_a_study_in_which_everything_diverges_fails(command):
    status, output = command(*BASE, "--sweep=optimizer.learning_rate=1e30")
    assert (status, "none is tested" in output) == (1, True)
    assert read_csv("study/table.csv")[0]["diverged"] == "1"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sweep=optimizer.weight_deacy=1,2"], "Did you mean 'optimizer.weight_decay'"),
        (["--sweep=seed"], "has no values"),
        (["--sweep=seed=0,", "1"], "Unexpected argument '1'"),
        (["--sweep=accumulation=1,5"], "accumulation=5: accumulation=5 must divide"),
        (["--sweep=model.name=mlp,vit_micro"], "name=vit_micro: ViT fails"),
        ([SEEDS, "--config.modle.dropout=0.1"], "Did you mean 'model'"),
        ([SEEDS, "--shard=3/2"], "--shard must be"),
        (["--final"], "are for studies"),
    ],
)
def test_a_mistake_in_any_run_leaves_nothing_behind(command, flags, message):
    status, output = command(*BASE, *flags)
    assert (status, Path("study").exists()) == (1, False)
    assert message in output.splitlines()[-1]
