import json
import os
import re
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import jax.numpy as jnp
import pytest

from research import audit
from tests.helpers import ROOT, read_csv, run_module, slow_but

QUICK = ["--config.data.train_limit=100", "--config.data.test_limit=20"]


def test_the_shipped_config_makes_a_whole_run_folder_and_then_leaves_it_alone():
    done = run_module("research.main", "--config=configs/knn.py")
    assert done.returncode == 0, done.stderr
    (folder,) = Path("runs").iterdir()
    result, record = (json.loads((folder / f"{n}.json").read_text()) for n in ("result", "config"))
    rows = read_csv(folder / "predictions.csv")
    assert list(rows[0]) == ["example", "label", "prediction", "probability"]
    assert (
        result["test"]["accuracy"] == sum(r["label"] == r["prediction"] for r in rows) / 1000 > 0.8
    )
    assert (record["class_names"][9], record["preprocessing"]["shape"]) == (
        "Ankle boot",
        [28, 28, 1],
    )
    assert f"{result['test']['accuracy']:.2%}" in done.stdout

    stamps = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    assert stamps[folder / "result.json"] == max(stamps.values())
    again = run_module("research.main", "--config=knn")
    assert "already finished" in again.stderr
    assert again.stdout == done.stdout
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == stamps


def test_overrides_apply_to_a_users_file_in_any_order(command):
    Path("mine.py").write_text((ROOT / "configs/knn.py").read_text())
    flags = ["--config.k", "3", "--config=mine.py", "--config.metric=l1,cosine", "--workdir=run"]
    assert command(*flags, *QUICK)[0] == 0
    config = json.loads(Path("run/config.json").read_text())["config"]
    assert (config["k"], config["metric"], config["data"]["test_limit"]) == (
        [3],
        ["l1", "cosine"],
        20,
    )


def test_help_lists_the_configs_and_a_configs_keys(command):
    assert re.search("knn +k-NN on raw pixels", command("--help")[1])
    assert "--config.metric=l1,l2" in command("--config=knn", "--help")[1]
    assert "--config.data.image_size" in command("--help", module=audit)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give --config"),
        (["--confg=knn"], "Did you mean 'config'"),
        (["--config=kn"], "Did you mean 'knn'"),
        (["--config=knn", "--config.metrc=l1"], "Did you mean 'config.metric'"),
        (["--config=knn", "--config.source=x"], "Did you mean 'config.data.source'"),
        (["--config=knn", "--config.k=five"], "k must be a whole number"),
        (["--config=knn", "--config.k=1,", "3"], "Unexpected argument '3'"),
        (["--config=knn", "--config.k"], "Missing value"),
        (["--config=knn", "--config.data.source=nowhere"], "nowhere does not exist"),
        (["--config=knn", "--config.data.source="], "data.source is empty"),
        (["--config=knn", "--workdir=typo.py"], "is a file"),
        (
            ["--config=typo.py"],
            "typo.py line 4: Unknown config key 'temprature'. Did you mean 'temp",
        ),
        (["--config=knn", "--hosts=2/2@here:1"], "--hosts must be auto, slurm or I/N@"),
        (["--config=knn", "--sweep=k=1,2", "--hosts=auto"], "Give each machine --shard"),
        (["--config=empty.py"], "must define get_config()"),
    ],
)
def test_a_mistake_ends_in_one_line_that_names_it(command, arguments, message):
    Path("empty.py").touch()
    Path("typo.py").write_text(
        "from research.experiments.configs import KNNExperiment\n"
        "def get_config():\n    config = KNNExperiment()\n    config.temprature = 1\n"
    )
    code, output = command(*arguments)
    assert code == 1
    assert message in output
    assert len(output.splitlines()) == 1


def test_running_out_of_memory_names_the_cure(command):
    too_much = types.SimpleNamespace(main=lambda _: jnp.zeros((2**25, 2**25)).block_until_ready())
    code, output = command(module=too_much)
    assert (code, len(output.splitlines())) == (1, 2)
    assert re.search("Out of memory.*raise accumulation", output, re.DOTALL)


def test_audit_takes_one_source(command):
    assert command(module=audit)[0] == 1
    code, output = command("sample", *QUICK, module=audit)
    assert code == 0
    assert "train (100), test (20)" in output


def test_a_wheel_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert os.path.getsize("site/research/data/sample/fashion_mnist.npz") < 3e6
    assert Path("site/research/data/sample/LICENSE").exists()
    done = run_module("research.main", "--config=knn", *QUICK, PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0, done.stderr
    assert len(list(Path("runs").glob("*/report.html"))) == 1


@pytest.mark.parametrize("config", slow_but(["knn", "logistic", "mlp", "vit", "igpt"], "knn"))
def test_a_second_run_of_a_config_compiles_nothing(config):
    keys = [f"--config={config}"] + ["--config.steps=3"] * (config != "knn")
    watched = {"JAX_COMPILATION_CACHE_DIR": "", "JAX_EXPLAIN_CACHE_MISSES": "1"}
    runs = [run_module("research.main", *keys, *QUICK, "--fresh", **watched) for _ in range(2)]
    assert [done.returncode for done in runs] == [0, 0]
    assert ["COMPILATION CACHE MISS" in done.stderr for done in runs] == [True, False]


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        (["--config=knn"], "exact distances in integers"),
        (["--config=knn", "--sweep=k=1,3", "--config.metric=cosine"], "exact distances in float64"),
        (["--config=mlp", "--config.steps=1"], "float32"),
        (["--config=mlp", "--config.steps=1", "--config.precision=bfloat16"], "bfloat16"),
    ],
)
def test_a_run_names_its_devices_and_precision_once_before_it_works(flags, precision, command):
    output = command(*flags, *QUICK)[1]
    (line,) = re.findall("Devices: .*", output)
    assert re.match(rf"Devices: .*CPU \(\d+ cores\).*\. Precision: {precision}\.", line)
    assert output.index(line) < output.index("Testing" if "knn" in flags[0] else "Training in")
