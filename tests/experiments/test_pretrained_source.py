"""Runs that start from a trained model, or take its features."""

import csv
import json
import shutil
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
import scipy.special

import research
from research import audit, evaluate, export, predict, pretrained
from research.base.errors import Stopped, UserError
from research.base.paths import cache_folder
from research.data.preprocessor import Preprocessor
from research.inference import extractor
from research.models.config import ModelConfig
from research.pretrained.model import Head, Pretrained
from tests import checkpoints
from tests.checkpoints import CLASSES, as_timm_sees, vit_tensors, write_timm
from tests.helpers import read_csv, trained, true_predictions, write_blobs, write_image

pytestmark = pytest.mark.usefixtures("hasty")
BLOBS = "--config.data.source=blobs.npz"
KNN = ["--config=knn", BLOBS, "--config.k=3", "--config.metric=cosine", "--config.features=hub"]
TUNE = ["--config=finetune", BLOBS, "--config.steps=3", "--config.batch_size=8"]


@pytest.fixture
def arrays():
    write_timm()
    return write_blobs(count=60, shape=(10, 10, 3))


def true_features(images, seed=0):
    return checkpoints.vit_features(vit_tensors(seed), as_timm_sees(images))


def predictions(run):
    return [row["prediction"] for row in read_csv(f"{run}/predictions.csv")]


def test_knn_searches_the_features_and_predicts_without_the_checkpoint(arrays, command):
    assert command(*KNN, "--workdir=run")[0] == 0
    train, test = (true_features(arrays[name]) for name in ("x_train", "x_test"))
    expected = true_predictions(train, arrays["y_train"], test, 3, "cosine").astype(str).tolist()
    assert predictions("run") == expected
    assert "6 features from" in Path("run/report.html").read_text()
    shutil.rmtree("hub")
    run = research.load(shutil.move("run", "moved"))
    assert run.predict(arrays["x_test"]).tolist() == expected
    np.testing.assert_allclose(run.features(arrays["x_test"]), test, atol=1e-4)
    code, output = command("--workdir=moved", "blobs.npz", module=evaluate)
    assert (code, json.loads(output)["correct"]) == (0, run.result["test"]["correct"])


def test_features_are_cached_by_example_weights_and_preprocessing(arrays, command):
    def computed(*flags):
        code, output = command(*KNN, *flags)
        assert code == 0, output
        return [line.split()[2] for line in output.splitlines() if line.startswith("Finding")]

    assert computed("--config.data.train_limit=20") == ["20", "40"]
    assert computed() == ["40"]
    assert computed("--fresh") == []
    assert computed("--config.data.crop_fraction=1") == ["60", "40"]
    max(cache_folder().glob("features/*"), key=lambda p: p.stat().st_mtime_ns).write_bytes(b"PK")
    assert computed("--config.data.crop_fraction=1", "--fresh") == ["40"]
    write_timm(num_heads=1)
    assert "holds a different run" in command(*KNN)[1]
    write_timm(tensors=vit_tensors(seed=1))
    assert f"the weights of {Path('hub').absolute()}" in command(*KNN)[1]
    assert computed("--fresh") == ["60", "40"]


def test_an_interrupted_extraction_keeps_what_it_found(arrays, command, monkeypatch):
    calls = iter(range(2))

    def second_stops():
        if next(calls):
            raise Stopped("Stopped.", 2)

    with monkeypatch.context() as patch:
        patch.setattr(extractor, "evaluation_batch", lambda _: 2)
        patch.setattr(extractor.interrupts, "answer", second_stops)
        assert command(*KNN)[0] == 130
    assert "Finding features: 44 in" in command(*KNN)[1]


def test_a_linear_probe_exports_as_one_model(arrays, command):
    flags = ["--config.features=hub", "--config.normalize=standard", "--workdir=run"]
    assert command("--config=logistic", BLOBS, *flags)[0] == 0
    assert command("--workdir=run", "one.safetensors", module=export)[0] == 0
    assert "exists already" in command("--workdir=run", "one.safetensors", module=export)[1]
    whole, run = research.load(pretrained="one.safetensors"), research.load("run")
    images = arrays["x_test"]
    np.testing.assert_allclose(whole.probabilities(images), run.probabilities(images), atol=1e-4)
    np.testing.assert_allclose(run.features(images), true_features(images), atol=1e-4)
    assert whole.predict(images).tolist() == predictions("run")


def test_tuning_starts_from_the_checkpoint_and_a_run_can_follow_on(arrays, command):
    code, output = command(*TUNE, "--config.pretrained=hub", "--workdir=run")
    assert code == 0, output
    assert "Reset the head" in output
    start, run = pretrained.load("hub").variables["params"], research.load("run")
    for name in ("stem", "block1"):
        moved = jax.tree.map(
            lambda a, b: np.abs(a - b).max(), start[name], run.variables["params"][name]
        )
        assert 0 < max(jax.tree.leaves(moved)) < 3 * 5e-4
    assert run.predict(arrays["x_test"]).tolist() == predictions("run")
    assert run.record["preprocessing"]["mean"] == pytest.approx(255 * np.array(checkpoints.MEAN))

    shutil.rmtree("hub")
    flags = ["--config.pretrained=run", "--config.data.image_size=16", "--dry_run"]
    output = command(*TUNE, *flags)[1]
    assert "3 x 3 to 4 x 4" in output
    assert "Kept the head" in output


def test_freezing_changes_the_head_alone_even_under_decay_and_batchnorm(arrays):
    write_timm("resnet", checkpoints.resnet_tensors(), "resnet18", layers=[1, 1, 1])
    keys = {"steps": 2, "optimizer__weight_decay": 1, "optimizer__l2": 1}
    run = trained(model__name="pretrained", pretrained="resnet", freeze=True, **keys)
    assert np.abs(run.variables["params"].pop("head")["kernel"]).max() > 0
    start = pretrained.load("resnet", num_classes=0).variables
    jax.tree.map(np.testing.assert_array_equal, run.variables, start)


def test_a_run_that_learned_from_the_test_examples_is_refused(arrays, command):
    np.savez("pool.npz", x=arrays["x_train"], y=arrays["y_train"])
    trained("pool.npz", model__name="resnet_micro", model__width=2, model__depths=1, steps=1)
    flags = [*KNN, "--config.data.source=pool.npz", "--config.features=run", "--dry_run"]
    assert command(*flags)[0] == 0
    for more in ([], ["--config.data.image_size=8"]):
        code, output = command(*flags, "--config.data.seed=1", *more)
        assert code == 1
        assert "of these 12 test examples" in output

    write_blobs("other.npz", shape=(10, 10, 3), seed=1)
    keys = {"model__name": "pretrained", "pretrained": "run", "data__image_size": 8, "steps": 1}
    trained("other.npz", "heir", **keys)
    flags[-2:] = ["--config.features=heir"]
    assert "of these 12 test examples" in command(*flags, "--config.data.seed=1")[1]
    assert command(*flags, "--sweep=seed=0", "--workdir=study")[0] == 0
    assert "heir has seen the validation examples" in Path("study/table.md").read_text()


def test_a_users_module_gets_a_head_that_can_learn_and_loses_no_weight(arrays):
    class Net(nn.Module):
        num_classes: int
        depth: int = 2

        @nn.compact
        def __call__(self, x):
            for _ in range(self.depth):
                x = nn.Dense(4)(x)
            return Layers(self.num_classes, name="head")(x)

    class Layers(nn.Module):
        outputs: int

        @nn.compact
        def __call__(self, x):
            return nn.Dense(self.outputs)(nn.relu(nn.Dense(4)(x)))

    variables = Net(3).init(jax.random.key(1), np.zeros((1, 5)))
    loaded = Pretrained(
        "net", ModelConfig(module=Net), variables, Preprocessor((5,)), None, Head(3)
    )
    head = loaded.with_head(Head(2)).variables["params"]["head"]
    assert all(layer["kernel"].any() for layer in head.values())
    with pytest.raises(UserError, match="no parameters that match params/Dense_1/bias"):
        loaded.with_module(ModelConfig(module=Net(3, depth=1)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["--config=vit", "--config.pretrained=hub"],
            "is not this vit_micro: its model.depth is 2",
        ),
        (["--config=swin", "--config.pretrained=hub"], "it is a ViT"),
        (["--config=finetune", "--config.pretrained=None"], "needs pretrained=NAME"),
        (["--config=finetune", "--config.features=hub"], "Keep one"),
        (["--config=vit", "--config.features=hub"], "takes images, not features"),
        (["--config=mlp", "--config.features=hub", "--config.augment.flip=1"], "augment.flip"),
        (["--config=knn", "--config.features=hub", "--config.data.source=floats.npz"], "0 to 255"),
        (["--config=cost", "--config.features=hub", "--dry_run"], "features"),
    ],
)
def test_what_would_mislead_is_refused(arrays, command, flags, message):
    np.savez("floats.npz", x=arrays["x_train"] / 255, y=arrays["y_train"])
    code, output = command(BLOBS, *flags)
    assert code == 1
    assert message in output.splitlines()[-1]


def test_predict_takes_a_checkpoint_and_writes_embeddings(arrays, command):
    images = arrays["x_test"][:3]
    files = [str(write_image(f"photos/{n}.png", image)) for n, image in enumerate(images)]
    code, output = command("--pretrained=hub", "photos", module=predict)
    rows = list(csv.reader(output.splitlines()[1:4]))
    shares = scipy.special.softmax(checkpoints.vit_logits(vit_tensors(), as_timm_sees(images)), 1)
    assert [row[1].lstrip("'") for row in rows] == [CLASSES[n] for n in shares.argmax(axis=1)]
    assert [float(row[2]) for row in rows] == pytest.approx(shares.max(axis=1), abs=1e-4)

    Path("photos/00.png").touch()
    assert (
        command("--pretrained=hub", "--embeddings=e.npz", "photos", module=predict)[0] == 1 > code
    )
    with np.load("e.npz") as saved:
        assert saved["files"].tolist() == files
        np.testing.assert_allclose(saved["features"], true_features(images), atol=1e-4)
    pretrained.export(pretrained.load("hub", num_classes=0), "bare.safetensors")
    assert "has no head" in command("--pretrained=bare.safetensors", "photos", module=predict)[1]


def test_the_audit_judges_labels_by_features(arrays, command):
    assert command("blobs.npz", "--config.features=hub", "--workdir=run", module=audit)[0] == 0
    features = true_features(np.concatenate([arrays["x_train"], arrays["x_test"]]))
    labels = np.concatenate([arrays["y_train"], arrays["y_test"]])
    votes = [
        true_predictions(
            np.delete(features, n, 0), np.delete(labels, n), features[[n]], 10, "cosine"
        )
        for n in range(len(labels))
    ]
    agreement = json.loads(Path("run/result.json").read_text())["neighbor_agreement"]
    assert agreement == np.mean(np.concatenate(votes) == labels)


def test_the_few_shot_study_scores_pixels_and_features_on_the_same_examples(arrays, command):
    axes = ["--sweep=features=None,hub", "--sweep=data.shots=2", "--sweep=data.seed=0"]
    code, output = command("--config=few_shot", BLOBS, *axes, "--workdir=study")
    assert code == 0, output
    records = [json.loads(path.read_text()) for path in Path("study/runs").glob("*/config.json")]
    assert [record["counts"]["train"] for record in records] == [6] * 4
    assert len({json.dumps(record["scored_on"]) for record in records}) == 1
    kept = list(Path("study/runs").glob("*/checkpoints/backbone.safetensors"))
    assert (len(kept), len({path.stat().st_ino for path in kept})) == (2, 1)
