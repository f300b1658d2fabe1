import json
import re
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from research.data.dataset import load_dataset
from research.experiments.catalog import shipped, shipped_configs
from research.experiments.setup import Setup
from research.experiments.shared import Shared
from tests.helpers import read_csv, run_module, trained, training_config, write_blobs

pytestmark = pytest.mark.usefixtures("hasty")
QUICK = ["--config.data.train_limit=300", "--config.data.test_limit=100", "--workdir=run"]


@pytest.mark.parametrize(
    ("name", "flags", "section"),
    [
        ("logistic", [], "Class templates"),
        ("mlp", [], None),
        ("vit", ["--config.model.depth=1"], "Attention"),
        pytest.param("tnt", ["--config.model.depth=1"], "Attention", marks=pytest.mark.slow),
        pytest.param("swin", ["--config.model.depths=1,1"], None, marks=pytest.mark.slow),
    ],
)
def test_a_shipped_config_learns_and_fills_a_run_folder(command, name, flags, section):
    length = [] if name == "logistic" else ["--config.steps=50", "--config.batch_size=32"]
    status, output = command(f"--config={name}", *flags, *length, *QUICK)
    assert status == 0, output
    result, rows = json.loads(Path("run/result.json").read_text()), read_csv("run/predictions.csv")
    assert (
        result["test"]["accuracy"] == sum(r["label"] == r["prediction"] for r in rows) / 100 > 0.4
    )
    assert re.search(r"Layer +Weights +Output +Parameters +FLOPs", output)
    headings = re.findall("<h2>(.*)</h2>", Path("run/report.html").read_text())
    usual = ["Curves", "Scores", "Confusion matrix", "The worst mistakes", section, "Settings"]
    assert headings == [heading for heading in usual if heading]
    stamps = {path.name: path.stat().st_mtime_ns for path in Path("run").iterdir()}
    assert stamps["result.json"] == max(stamps.values())


def test_a_dry_run_prints_the_table_and_writes_nothing(command):
    flags = ["--config.model.depths=2,2,18,2", "--config.model.name=swin_tiny", "--dry_run"]
    status, output = command("--config=vit", *flags, "--config.data.image_size=32", *QUICK)
    assert status == 0
    assert "stage2_block0/mlp/up" in output
    assert re.search(r"stage2_block17 +as in stage2_block0 ", output)
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in shipped_configs() if re.match("cif|ima|vit_", name)]
)
def test_a_recipe_for_photos_takes_its_steps(command, name):
    write_blobs(count=16, shape=(20, 24, 3))
    shallow = ["model.depths=1", "model.heads=3"] if "swin" in name else ["model.depth=1"]
    keys = [
        *shallow,
        "data.source=blobs.npz",
        "data.validation_fraction=0.2",
        "batch_size=4",
        "steps=2",
    ]
    status, output = command(f"--config={name}", *(f"--config.{key}" for key in keys))
    assert status == 0, output
    assert "no effect" not in output


def test_a_changed_config_is_refused_with_the_difference(command):
    write_blobs()
    flags = ["--config=mlp", "--config.data.source=blobs.npz", "--config.steps=2", "--workdir=run"]
    assert command(*flags)[0] == 0
    status, output = command(*flags, "--config.model.hidden=8")
    assert status == 1
    assert "model.hidden was 512,256, now 8" in output
    write_blobs(seed=1)
    assert "the data changed (train, test)" in command(*flags)[1]


def test_linear_models_of_one_output_and_of_two_share_no_network():
    write_blobs(classes=2)
    losses = (None, optax.softmax_cross_entropy)
    configs = [training_config(model__name="linear", loss_function=loss) for loss in losses]
    shared = Shared(load_dataset(configs[0].data))
    setups = [Setup.of(config, shared, shared.data.train) for config in configs]
    assert [(s.summary.output, s.runner().model.num_classes) for s in setups] == [
        ((1,), 1),
        ((2,), 2),
    ]


def test_the_seed_changes_training_but_not_the_split():
    write_blobs()
    first, second = (trained(workdir=f"run{seed}", seed=seed, model__hidden=4) for seed in (0, 1))
    assert first.record["preprocessing"] == second.record["preprocessing"]
    assert first.result["test"]["loss"] != second.result["test"]["loss"]


def test_an_mlp_fits_numbers_on_any_scale():
    x = np.random.default_rng(0).uniform(-2, 2, (500, 2))
    np.savez("d.npz", x=x, y=1e6 + 1e-2 * np.sin(x[:, 0]) * x[:, 1])
    run = trained("d.npz", steps=600, optimizer__learning_rate=0.01, model__hidden=(32, 32))
    assert run.result["test"]["r2"] > 0.99
    assert "test RMSE" in Path("run/report.html").read_text()


@pytest.mark.parametrize("devices", ["1", pytest.param("8", marks=pytest.mark.slow)])
def test_each_test_example_counts_once_and_a_moved_run_predicts_anywhere(devices):
    x, y = (
        np.repeat([[-1.0], [1.0]], 20, axis=0) + np.linspace(0, 0.1, 40)[:, None],
        np.repeat([0, 1], 20),
    )
    np.savez("d.npz", x_train=x, y_train=y, x_test=x[::4] + 1e-4, y_test=[0] * 5 + [1, 1, 1, 0, 0])
    keys = [
        "data.source=d.npz",
        "batch_size=8",
        "steps=40",
        "model.hidden=8",
        "optimizer.learning_rate=0.05",
    ]
    flags = ["--config=mlp", "--workdir=run", *(f"--config.{key}" for key in keys)]
    done = run_module("research.main", *flags, JAX_NUM_CPU_DEVICES=devices)
    assert "80.00% (8 of 10)" in done.stdout, done.stderr
    assert len(json.loads(Path("run/cost.json").read_text())["devices"]) == int(devices)
    Path("run").rename("moved")
    scores = json.loads(run_module("research.evaluate", "--workdir=moved", "d.npz").stdout)
    assert (scores["accuracy"], scores["count"]) == (0.8, 10)


@pytest.mark.parametrize(
    ("config", "keys", "message"),
    [
        ("mlp", ["optimizer.weight_deacy=1"], "Did you mean 'config.optimizer.weight_decay'"),
        ("mlp", ["model.name=vit_mikro"], "Did you mean 'vit_micro'"),
        ("mlp", ["model.depth=3"], "Unknown flag --config.model.depth"),
        ("mlp", ["model.module=Net"], "Set it in a config file"),
        ("mlp", ["steps=5", "epochs=2"], "Give only one"),
        ("mlp", ["epochs=None"], "Set epochs or steps"),
        ("mlp", ["epochs=2000000000"], "the limit is"),
        ("mlp", ["optimizer.learning_rate=-1"], "at least 0"),
        ("mlp", ["optimizer.learning_rate=1e60"], "learning_rate must be"),
        ("mlp", ["batch_size=10", "accumulation=4"], "must divide"),
        ("mlp", ["batch_size=7"], "multiple of 2"),
        ("mlp", ["class_weights=1,2"], "3 numbers"),
        ("mlp", ["augment.flip=true"], "needs images"),
        ("mlp", ["optimizer.name=lbfgs"], "for the linear model"),
        ("mlp", ["optimizer.l1=1", "optimizer.ema=0.9"], "zeros"),
        (
            "mlp",
            ["data.target=number", "class_weights=balanced"],
            "class_weights is set for classes",
        ),
        ("logistic", ["augment.mixup=1"], "not support augment.mixup"),
        ("logistic", ["optimizer.name=muon"], "hidden layers"),
        ("vit", ["optimizer.l1=1"], "not support optimizer.l1"),
        (
            "vit",
            ["data.source=sample", "model.mixer=knn", "model.neighbors=18"],
            "Layer block0/mixer",
        ),
        ("vit", ["data.source=sample", "augment.crop=28"], "whole image"),
    ],
)
def test_a_mistake_is_refused_before_anything_compiles(command, caplog, config, keys, message):
    write_blobs()
    flags = [f"--config.{key}" for key in ("data.source=blobs.npz", *keys)]
    with jax.log_compiles():
        status, output = command(f"--config={config}", *flags)
    assert status == 1
    assert message in output.splitlines()[-1]
    assert "Compiling" not in caplog.text
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["mlp", "tnt", "swin", "vit_photos"])
def test_small_recipes_take_enough_steps_on_a_small_set_unless_told_otherwise(name):
    config = shipped(name)
    assert (config.total_steps(1), config.total_steps(100)) == (200, 100 * config.epochs)
    config.epochs = 3
    assert config.total_steps(1) == 3
