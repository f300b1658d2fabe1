import os
from pathlib import Path

import numpy as np
import pytest

import research
from research.base.errors import UserError
from research.data.config import DataConfig
from research.data.dataset import load_dataset
from research.experiments import jobs, knn
from research.experiments.configs import KNNExperiment
from research.runs import metrics_file
from research.runs.workdir import Workdir
from tests.helpers import read_csv, true_predictions, write_image

SMALL = {"train_limit": 200, "test_limit": 50}


def run(data=SMALL, workdir="run", **keys):
    return jobs.run(KNNExperiment(data=DataConfig(**data), **keys), Workdir("knn", workdir))


def save(**arrays):
    np.savez("data.npz", **arrays)
    return {"source": "data.npz"}


@pytest.mark.parametrize("method", ["folds", "split", "loo"])
def test_every_score_the_choice_and_the_test_match_the_oracle(method):
    folder = run(k=(1, 4), metric=("l1", "l2"), vote=("majority", "weighted"), validation=method)
    data = load_dataset(DataConfig(**SMALL))
    x, y = data.train.load(), data.train.labels
    masks = {"folds": data.folds(5) == np.arange(5)[:, None], "loo": np.eye(len(x), dtype=bool)}
    rounds = [(x[~m], y[~m], x[m], y[m]) for m in masks.get(method, ())]
    rounds = rounds or [(x, y, data.validation.load(), data.validation.labels)]

    *scores, _ = metrics_file.read_metrics(folder)
    assert len(scores) == 8
    for score in scores:
        setting = score["k"], score["metric"], score["vote"]
        right = [true_predictions(*arrays, *setting) == truth for *arrays, truth in rounds]
        assert score["accuracy"] == np.concatenate(right).mean()
        if method == "folds":
            assert score["fold_accuracies"] == [fold.mean() for fold in right]

    result, best = folder.read_result(), max(scores, key=lambda score: score["accuracy"])
    assert result["chosen"] == {key: best[key] for key in ("metric", "vote", "k")}
    expected = true_predictions(x, y, data.test.load(), **result["chosen"])
    written = [row["prediction"] for row in read_csv(folder.path / "predictions.csv")]
    assert written == [data.class_names[label] for label in expected]
    assert result["test"]["accuracy"] == np.mean(expected == data.test.labels)
    assert result["test"]["count"] == 50


def test_more_values_of_k_and_vote_cost_no_more_searches_and_the_test_gets_one(monkeypatch):
    searches, original = [], knn.find_neighbors

    def spy(rows, queries, k, metric, *rest):
        searches.append((queries.names[0].split("/")[0], len(rows), metric))
        return original(rows, queries, k, metric, *rest)

    monkeypatch.setattr(knn, "find_neighbors", spy)
    folder = run(k=(1, 3, 5), metric=("l1", "l2"), vote=("majority", "softmax"), validation="split")
    winner = folder.read_result()["chosen"]["metric"]
    assert searches == [("train", 200, "l1"), ("train", 200, "l2"), ("test", 200, winner)]


def test_a_sources_own_validation_split_chooses_and_is_never_fitted_on():
    data = save(
        x_train=[[0], [10], [11]],
        y_train=[0, 1, 1],
        x_val=[[4]],
        y_val=[1],
        x_test=[[3]],
        y_test=[1],
    )
    result = run(data, k=(1, 3)).read_result()
    assert (result["chosen"]["k"], result["validation"]["method"]) == (3, "split")
    assert run(data, "other", k=1).read_result()["test"]["accuracy"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_leave_one_out_excludes_a_rows_copies_and_its_group(seed):
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(30), rng.choice([1, 2, 5, 20], 30))
    x, y = rng.normal(size=(30, 3))[unit], rng.integers(0, 2, 30)[unit]
    grouped = unit % 2 == 1  # These are tied by a group, and the others by being equal.
    x[grouped] += 1e-3 * rng.normal(size=(grouped.sum(), 3))
    groups = np.where(grouped, unit.astype(str), "")
    data = save(x_train=x, y_train=y, groups_train=groups, x_test=[[1, 1, 1]], y_test=[0])
    right = [
        true_predictions(x[unit != u], y[unit != u], x[unit == u], 3, "l2") == y[unit == u]
        for u in range(30)
    ]
    result = run(data, k=3, validation="loo").read_result()
    assert result["validation"]["accuracy"] == np.concatenate(right).mean() < 0.9


TEN = {"x_train": np.arange(10.0)[:, None], "y_train": [0, 1] * 5, "x_test": [[0.5]], "y_test": [0]}


@pytest.mark.parametrize(
    ("arrays", "keys", "message"),
    [
        ({}, {"k": (1, 9)}, "k=9 is more than the 8 examples left"),
        ({}, {"k": 9, "validation": "folds"}, "k=9 is more than the 8"),
        ({}, {"k": 10, "validation": "loo"}, "k=10 is more than the 9"),
        ({}, {"k": 11}, "k=11 is more than the 10 training"),
        ({}, {"k": (1, 2), "folds": 11}, "cannot fill 11 folds"),
        ({"groups_train": [0] * 8 + [1, 2]}, {"k": 3, "validation": "loo"}, "more than the 2"),
        ({"x_train": [[np.nan if i == 3 else i] for i in range(10)]}, {}, "train row 3 holds NaN"),
        ({"y_train": np.arange(10) / 3}, {}, "k-NN needs classes"),
    ],
)
def test_impossible_runs_are_refused_before_a_folder_is_made(arrays, keys, message):
    with pytest.raises(UserError, match=message):
        run(save(**TEN | arrays), **keys)
    assert not Path("run").exists()


def test_an_interrupted_run_has_no_result_and_the_same_command_finishes_it(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(jobs, "write_report", lambda *_: 1 / 0)
        run()
    assert not Path("run/result.json").exists()
    assert run().finished


@pytest.mark.parametrize("name", ["rows", "labels"])
def test_stored_rows_with_one_changed_byte_are_refused(name):
    path = run(k=1).path / "checkpoints" / f"{name}.npy"
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.npy in .* is damaged: its checksum is wrong"):
        research.load("run")


def test_streamed_images_give_the_same_run(sample):
    for name, split in (("train", sample.train), ("test", sample.test)):
        for row, image in enumerate(split.load()[:90]):
            write_image(f"data/{name}/{split.labels[row]}/{row}.png", image)
    whole = run({"source": "data"}, k=(1, 3), validation="loo")
    streamed = run({"source": "data", "memory_gb": 1e-4}, "streamed", k=(1, 3), validation="loo")
    assert load_dataset(DataConfig(source="data", memory_gb=1e-4)).batch_limit < 45
    for name in ("metrics.jsonl", "predictions.csv"):
        assert (whole.path / name).read_text() == (streamed.path / name).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "metric", "counts"),
    [
        ("CIFAR", "l1", [3845, 3880, 3887]),
        ("CIFAR", "l2", [3530, 3536, 3561]),
        ("FASHION", "l1", [8526, 8616, 8615]),
        ("FASHION", "l2", [8497, 8567, 8577]),
    ],
)
def test_full_data_sets_give_the_counts_of_integer_arithmetic(variable, metric, counts):
    if not os.environ.get(variable):
        pytest.skip(f"Set {variable} to the data's folder.")
    data = {"source": os.environ[variable]}
    settings = [(1, "majority"), (5, "majority"), (5, "weighted")]
    folders = [run(data, f"{k}-{vote}", k=k, metric=metric, vote=vote) for k, vote in settings]
    assert [folder.read_result()["test"]["correct"] for folder in folders] == counts
