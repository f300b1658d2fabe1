import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from research.base.errors import UserError
from research.training.palette import fit_palette
from tests.helpers import load, read_csv, trained, training_config

pytestmark = pytest.mark.usefixtures("hasty")
KEYS = {
    "model__name": "igpt_micro",
    "model__patch_size": 1,
    "model__colours": 4,
    "model__width": 16,
}
KEYS |= {
    "model__depth": 2,
    "loss": "next_pixel",
    "optimizer__learning_rate": 0.02,
    "steps": 300,
    "optimizer__name": "muon",
}


def write_stripes(path, seed=0):
    """The first row is four coin tosses, which the others repeat. Labels mostly follow one."""
    tosses = np.random.default_rng(0).integers(0, 2, (400, 1, 4))
    labels = tosses[:, 0, 1] ^ (np.random.default_rng(seed).random(400) < 0.1)
    x = np.uint8(np.repeat(tosses, 4, axis=1) * 200)
    x = np.concatenate([x, np.zeros_like(x[..., :1])], axis=2)
    x[:, 0, 4], x[:, 1, 4] = np.divmod(np.arange(400), 20)  # So that no two are duplicates.
    np.savez(path, x_train=x[:300], y_train=labels[:300], x_test=x[300:], y_test=labels[300:])


def test_next_pixel_training_then_probes_and_completions():
    write_stripes("stripes.npz")
    run = trained("stripes.npz", **KEYS | {"model__colours": 2, "accumulation": 2})
    result, data = run.result, load("stripes.npz")
    entropy = 4 * np.log(2) / 20  # Of the tosses, over all pixels.
    assert entropy - 0.005 < result["test"]["pixel_loss"] < entropy + 0.03
    assert all("loss" not in line for line in run.metrics if line["split"] != "test")

    probe, (train, validation) = result["probe"], data.hold_out()
    scores = [layer["accuracy"] for layer in probe["by_layer"]]
    assert len(scores) == 3
    assert scores[probe["layer"]] == max(scores) == result["validation"]["accuracy"] > 0.75
    oracle = make_pipeline(StandardScaler(), LogisticRegression(C=2, tol=1e-8, max_iter=1000))
    oracle.fit(run.features(train.load()), train.labels)
    expected = oracle.predict_proba(run.features(validation.load()))
    np.testing.assert_allclose(run.probabilities(validation.load()), expected, atol=0.01)
    saved = [row["prediction"] for row in read_csv("run/predictions.csv")]
    assert run.predict(data.test.load()).tolist() == saved

    drawn = np.load("run/exhibits.npz")["completions"]
    assert (drawn[:, 1:, 2:] == drawn[:, :1, 2:]).mean() > 0.95
    assert all(title in Path("run/report.html").read_text() for title in ("probes", "Completions"))


@pytest.mark.slow
def test_the_labels_take_no_part_in_training():
    losses = []
    for seed in (0, 1):
        write_stripes(f"{seed}.npz", seed)
        arrays = dict(np.load(f"{seed}.npz"))
        own = {"x_validation": arrays["x_test"][:50], "y_validation": arrays["y_test"][:50]}
        np.savez(f"{seed}.npz", **arrays | own | {k: arrays[k][50:] for k in ("x_test", "y_test")})
        trained(f"{seed}.npz", f"run{seed}", **KEYS | {"steps": 10})
        losses.append(json.loads(Path(f"run{seed}/result.json").read_text())["test"]["pixel_loss"])
    assert losses[0] == losses[1]


def test_only_an_igpt_predicts_pixels():
    with pytest.raises(UserError, match="needs an iGPT"):
        training_config(model__name="vit_micro", loss="next_pixel")


def test_a_palette_finds_clusters_and_makes_do_with_few_colours():
    centres = np.float32([[0, 0, 0], [0, 1, 0], [1, 1, 1]])
    pixels = centres[np.arange(900) % 3] + np.random.default_rng(0).normal(0, 0.02, (900, 3))
    np.testing.assert_allclose(fit_palette(pixels, 3), centres, atol=0.01)
    np.testing.assert_array_equal(fit_palette(centres[::-1], 4), centres[[0, 1, 2, 2]])
