import collections
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import research
from research import models, report
from research.experiments.configs import SearchConfig
from research.experiments.nas import evolution
from research.runs import study_files
from tests.helpers import load, read_csv, write_blobs

pytestmark = pytest.mark.usefixtures("hasty")
KEYS = {
    "data.source": "blobs.npz",
    "data.image_size": 6,
    "data.validation_fraction": 0.3,
    "steps": 6,
    "batch_size": 16,
    "optimizer.name": "adamw",
    **{"model.patch_sizes": "2,3", "model.widths": "4,8", "model.depths": 1, "model.heads": 2},
    **{"model.head_width": 2, "search.flops": 7000, "search.population": 4},
    **{"search.generations": 1, "search.random_picks": 1, "search.ranked": 1},
    "search.retrain_epochs": 1,
}


def flags(**changes):
    keys = KEYS | {key.replace("__", "."): value for key, value in changes.items()}
    return ["--config=search", "--workdir=s", *(f"--config.{k}={v}" for k, v in keys.items())]


def within(space=None, **keys):
    space = models.create("supernet", 10, **space or {}).space()
    return evolution.Budgeted(space, SearchConfig(**keys), (28, 28, 1), 10)


def everything(space):
    return map(np.array, itertools.product(*map(range, space.gene_sizes())))


def test_evolution_finds_the_best_subnet_within_the_budget_from_few_of_them():
    budgeted = within({"depths": 2}, flops=2.5e6, population=30, generations=8)
    tastes = np.random.default_rng(0).random((9, 3))

    def merit(genome):
        return tastes[range(9), genome].sum()

    found = evolution.evolve(
        budgeted, lambda some: [{"m": merit(g)} for g in some], lambda s: s["m"], 0
    )
    allowed = [g for g in everything(budgeted.space) if budgeted.cost(g).flops <= 2.5e6]
    assert found[0].scores["m"] == max(map(merit, allowed))
    assert len({budgeted.name(one.genome) for one in found}) == len(found) < len(allowed) / 3
    assert max(budgeted.cost(one.genome).flops for one in found) <= 2.5e6


def test_random_subnets_are_even_under_a_tight_budget_and_picks_are_as_costly_as_the_winner():
    space = {"depths": 1}
    costs = sorted(within(space).cost(g).parameters for g in everything(within(space).space))
    tight = within(space, parameters=costs[5])
    walk = itertools.islice(tight.at_random(np.random.default_rng(0)), 900)
    counts = collections.Counter(map(tight.name, walk))
    assert len(counts) == 6
    assert min(counts.values()) > 100

    loose = within(flops=3e6)
    evolved = next(g for g in loose.at_random(np.random.default_rng(0)) if loose.share(g) > 0.98)
    shares = [loose.share(g) for g in evolution.random_picks(loose, evolved, 0)]
    assert len(shares) == 4
    assert 0.88 < min(shares) < max(shares) <= 1


@pytest.mark.parametrize(
    ("changes", "more", "message"),
    [
        ({"search__flops": 100}, [], "No subnet meets search.flops=100. The nearest has"),
        ({"search__parameters": 50}, [], "search.parameters=50 and search.flops=7,000"),
        ({"search__flops": None}, [], "needs a budget"),
        ({"model__local_heads": 2}, [], "needs a head that attends"),
        ({}, ["--sweep=seed=0,1"], "cannot be swept"),
        ({}, ["--shard=0/2"], "one process"),
    ],
)
def test_a_hopeless_search_is_refused_before_training(command, changes, more, message):
    write_blobs(shape=(6, 6, 3))
    status, output = command(*flags(**changes), *more)
    assert (status, message in output, Path("s").exists()) == (1, True, False)


@pytest.mark.slow
def test_another_budget_reuses_the_supernet_of_a_regression_in_a_bucket(command):
    arrays = write_blobs(shape=(6, 6, 3))
    np.savez("blobs.npz", **arrays | {k: arrays[k] + 0.5 for k in ("y_train", "y_test")})
    first = [*flags(search__random_picks=0, search__ranked=0), "--workdir=memory://search/first"]
    assert command(*first)[0] == 0
    status, output = command(*flags(search__flops=4000, search__reuse="memory://search/first"))
    assert (status, "Training in" in output, "RMSE" in output) == (0, False, True)
    assert max(int(row["flops"]) for row in read_csv("s/candidates.csv")) <= 4000
    assert (
        "was 6, now 7"
        in command(*flags(steps=7, search__reuse="memory://search/first"), "--fresh")[1]
    )


def test_a_search_resumes_and_its_winner_is_an_ordinary_config(command, monkeypatch):
    write_blobs(shape=(6, 6, 3))
    write = study_files.write_measurements

    def stop_after_a_generation(*given):
        write(*given)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(study_files, "write_measurements", stop_after_a_generation)
        assert command(*flags())[0] == 130
    status, output = command(*flags())
    assert status == 0, output
    assert "Training in" not in output
    assert "Scoring subnets, after 4" in output
    assert "after 0" not in output

    candidates = read_csv("s/candidates.csv")
    assert len(candidates) == 8
    assert max(int(row["flops"]) for row in candidates) <= 7000
    winner, validation = (
        research.load(pretrained="s/winner.safetensors"),
        load("blobs.npz", validation_fraction=0.3).hold_out()[1],
    )
    loss = winner.score([validation.load()], validation.labels)["loss"]
    assert loss == pytest.approx(float(candidates[0]["loss"]), abs=1e-5)

    results = {p.parent.name: json.loads(p.read_text()) for p in Path("s").rglob("result.json")}
    assert [name.split("-")[0] for name, found in results.items() if "test" in found] == ["evolved"]
    page = Path("s/report.html").read_bytes()
    assert b"Kendall" in page
    assert command("s", module=report)[0] == 0
    assert Path("s/report.html").read_bytes() == page

    assert "search.flops was 7000" in command(*flags(search__flops=6000))[1]
    Path("s").rename("moved")
    status, output = command(
        "--config=moved/winner.py", "--workdir=tuned", "--config.optimizer.learning_rate=0"
    )
    assert status == 0, output
    assert research.load("tuned").result["validation"]["loss"] == pytest.approx(loss, abs=1e-5)
