"""Each shipped study, cut down, measures what its report claims."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.spatial import distance

from research import models, report
from research.data.sources import POINTS
from research.experiments.analyses.collapse import similarities
from research.experiments.analyses.pixel_distance import equidistant
from research.models.rollout import watched
from research.reports.gathering import read_study
from research.runs.folder import RunFolder
from tests.helpers import true_predictions, write_blobs
from tests.models.oracles import noise, random_variables

pytestmark = pytest.mark.usefixtures("hasty")


@pytest.fixture
def study(command):
    """Gives each variant's first measurements. `keep` names the variants to run."""

    def call(name, *flags, figures, keep=None):
        Path("cut.py").write_text(
            "from research.experiments.catalog import shipped\n"
            "def get_config():\n"
            f"    study, keep = shipped('studies/{name}'), {keep!r}\n"
            "    study.variants = {name: study.variants[name] for name in keep or study.variants}\n"
            "    return study\n"
        )
        status, output = command("--config=cut.py", "--workdir=study", *flags)
        assert status == 0, output
        page = Path("study/report.html").read_bytes()
        assert all(Path(f"study/figures/{figure}.pdf").exists() for figure in figures.split())
        assert command("study", module=report)[0] == 0
        assert Path("study/report.html").read_bytes() == page
        return {
            v.label: v.measurements[0] | {"result": v.runs[0].result}
            for v in read_study(RunFolder(Path("study"))).variants
            if v.measurements
        }

    return call


@pytest.mark.slow
def test_initializers(study):
    keep = [
        "logistic, zeros",
        "constant, tanh, depth 1",
        *(f"{s}, relu, depth 4" for s in ("small_normal", "he", "large_normal")),
    ]
    found = study(
        "initializers",
        "--config.seed=0",
        "--config.epochs=2",
        figures="symmetry signals depth",
        keep=keep,
    )
    assert found["constant, tanh, depth 1"]["symmetry_after"] == pytest.approx(1)
    assert found["he, relu, depth 4"]["symmetry_after"] < 0.1
    # Under ReLU, a layer of 64 multiplies the signal by its weights' deviation times sqrt(32).
    for start, gain in (("small_normal", 0.01 * 32**0.5), ("he", 1), ("large_normal", 32**0.5)):
        sizes = found[f"{start}, relu, depth 4"]["activations"]
        assert (sizes[3] / sizes[0]) ** (1 / 3) == pytest.approx(gain, rel=0.25)
    assert found["large_normal, relu, depth 4"]["symmetry_after"] is None


def test_regularization(study):
    flags = "--config.data.seed=0", "--config.data.train_limit=300", "--config.data.image_size=14"
    found = study(
        "regularization", *flags, figures="penalties weights", keep=["none", "L2, 100", "L1, 1"]
    )
    gaps = {
        k: v["result"]["train"]["accuracy"] - v["result"]["validation"]["accuracy"]
        for k, v in found.items()
    }
    assert gaps["L2, 100"] < gaps["none"] / 2
    assert found["none"]["result"]["validation"]["accuracy"] > 0.65  # As scikit-learn's is.
    assert found["L1, 1"]["zero_share"] > 0.8 > 0.05 > found["L2, 100"]["zero_share"]


@pytest.mark.slow
def test_linear_vs_logistic_on_colour_images_of_64_pixels(study):
    write_blobs(shape=(64, 64, 3), count=80)
    flags = "data.source=blobs.npz", "data.positive_class=1", "data.seed=0", "optimizer.l2=1"
    found = study(
        "linear_vs_logistic", *(f"--config.{flag}" for flag in flags), figures="estimates"
    )
    for variant in found.values():
        assert np.array_equal(np.array(variant["estimates"]) > 0.5, variant["labels"])
    assert 0 <= min(found["logistic"]["estimates"]) < max(found["logistic"]["estimates"]) <= 1


def test_knn_boundaries(study):
    found = study(
        "knn_boundaries",
        "--sweep=k=1,15",
        "--config.metric=l2",
        "--config.vote=majority",
        figures="regions",
    )
    points, exhibits = np.load(POINTS), np.load("study/exhibits.npz")
    low, high = exhibits["bounds"]
    cells = np.random.default_rng(0).integers(0, 160, (300, 2))
    cells[0] = (points["x_train"][0] - low) / (high - low) * 160
    assert exhibits["outlier"] == 0
    for k, at_outlier in ((1, 0), (15, 2)):
        expected = true_predictions(
            points["x_train"], points["y_train"], low + (cells + 0.5) / 160 * (high - low), k, "l2"
        )
        assert [int(found[f"k={k}"]["regions"][y][x]) for x, y in cells] == expected.tolist()
        assert expected[0] == at_outlier


def test_pixel_distance(study):
    (found,) = study(
        "pixel_distance", "--config.data.train_limit=500", figures="copies accuracy"
    ).values()
    assert found["accuracy"]["original"] > found["accuracy"]["shifted"]
    assert found["count"] > 390


@pytest.mark.parametrize("colour", [False, True])
def test_the_three_copies_are_equally_far_and_all_different(sample, colour):
    images = sample.test.load()[:60]
    images = np.concatenate([images[:20], images[20:40], images[40:]], axis=3) if colour else images
    copies = {kind: x.astype(int).reshape(len(x), -1) for kind, x in equidistant(images).items()}
    original = copies.pop("original")
    distances = np.array([np.linalg.norm(x - original, axis=1) for x in copies.values()])
    np.testing.assert_allclose(distances, distances[[0, 0, 0]], rtol=1e-3)
    assert (copies["tinted"] != original).mean() > 2 * (copies["masked"] != original).mean()


def test_robustness(study):
    flags = "--config.data.train_limit=500", "--config.data.validation_fraction=0.05"
    found = study("robustness", *flags, figures="robustness variation", keep=["k-NN", "linear"])
    for variant in found.values():
        assert variant["occlusion"][0] == variant["result"]["validation"]["accuracy"]
        assert variant["occlusion"][5] < variant["occlusion"][1] - 0.1


def test_cost(study):
    found = study(
        "cost", "--sweep=data.train_limit=50,200", figures="cost", keep=["k-NN", "linear"]
    )
    assert [variant["examples"] for variant in found.values()] == [50, 200, 50, 200]
    assert all(v["training_seconds"] > 0 and v["prediction_seconds"] > 0 for v in found.values())
    records = (json.loads(path.read_text()) for path in Path("study/runs").glob("*/config.json"))
    assert len({record["fingerprint"]["validation"] for record in records}) == 1


def test_architectures(study):
    flags = "--config.steps=4", "--config.batch_size=8", "--config.data.train_limit=100"
    found = study("architectures", *flags, figures="architectures", keep=["resmlp"])["resmlp"]
    (cost,) = Path("study/runs").glob("*/cost.json")
    seconds = json.loads(cost.read_text())["training_seconds"]
    assert found["training_rate"] == pytest.approx(32 / seconds)
    assert found["prediction_rate"] > 0


@pytest.mark.slow
def test_collapse(study):
    flags = "--sweep=model.depth=3", "--config.seed=0", "--config.steps=4"
    for variant in study("collapse", *flags, figures="collapse").values():
        assert (len(variant["maps"]), len(variant["tokens"])) == (2, 3)


def test_collapse_is_measured_by_cosines():
    model, images = models.create("vit_micro", 2, width=6, depth=3), noise(2, 14, 14, 1)
    variables = jax.tree.map(lambda leaf: 3 * leaf, random_variables(model, images))
    features, weights = jax.jit(watched, static_argnums=0)(model, variables, images)
    maps, tokens = jax.jit(similarities, static_argnums=0)(model, variables, images)[1]
    columns = [np.array(own[1]).swapaxes(1, 2).reshape(-1, 5) for own in weights[1:]]
    assert maps[2] == pytest.approx(1 - np.mean([*map(distance.cosine, *columns)]), abs=1e-5)
    between = distance.pdist(features.stages[0][1].reshape(4, 6), "cosine")
    assert tokens[0] == pytest.approx(1 - between.mean(), abs=1e-5)


@pytest.mark.slow
def test_scaling(study):
    axes = "--sweep=model.width=2,4,8", "--sweep=data.train_limit=50,100,200"
    keys = "--config.seed=0", "--config.epochs=2", "--config.model.depth=1"
    found = study("scaling", *axes, *keys, figures="law frontier")
    run = next(Path("study/runs").glob("width-8-train_limit-100*/config.json"))
    flops = json.loads(run.read_text())["model"]["flops"]
    assert found["width=8, train_limit=100"]["compute"] == 3 * flops * 2 * 100


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ("data.train_limit=50,100", "this study has 1 by 2"),
        ("data.train_limit=9000,9999", "Several"),
        ("model.position=learned,none", "differ in model.position"),
    ],
)
def test_a_scaling_study_needs_a_grid(command, axis, message):
    keys = "--config.seed=0", "--config.model.width=8"
    status, output = command("--config=studies/scaling", f"--sweep={axis}", *keys, "--dry_run")
    assert (status, message in output) == (1, True)
