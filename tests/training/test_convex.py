"""Linear models against scikit-learn, and against the optimality conditions."""

import numpy as np
import optax
import pytest
import scipy.special
import threadpoolctl
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

from research.experiments import jobs
from research.experiments.setup import Setup
from research.experiments.shared import Datasets
from research.runs.workdir import Workdir
from tests.helpers import trained, training_config, write_blobs

pytestmark = pytest.mark.usefixtures("hasty")
LBFGS = {
    "model__name": "linear",
    "optimizer__name": "lbfgs",
    "steps": 5000,
    "normalize": "unit",
    "batch_size": 128,
}


@pytest.fixture(autouse=True)
def _one_thread():
    """Beside other tests, the oracle's threads would spend their time waiting for each other."""
    with threadpoolctl.threadpool_limits(1):
        yield


def head(run):
    return run.variables["params"]["head"]


@pytest.mark.parametrize(
    ("classes", "shape", "balanced"), [(2, (6,), False), (4, (6,), True), (3, (20, 20, 3), False)]
)
def test_logistic_regression_is_scikit_learns(classes, shape, balanced):
    arrays = write_blobs(classes=classes, shape=shape)
    arrays["y_train"][:60] = 0
    np.savez("blobs.npz", **arrays)
    weights = "balanced" if balanced else None
    run = trained(**LBFGS, optimizer__l2=4, class_weights=weights)
    x, test = (
        arrays[name].reshape(-1, np.prod(shape)) / (255 if len(shape) == 3 else 1)
        for name in ("x_train", "x_test")
    )
    oracle = LogisticRegression(C=1 / 4, tol=1e-10, max_iter=5000, class_weight=weights).fit(
        x, arrays["y_train"]
    )
    assert run.result["chosen"]["converged"]
    np.testing.assert_allclose(head(run)["kernel"].T, oracle.coef_, atol=1e-3)
    np.testing.assert_allclose(
        run.probabilities(arrays["x_test"]), oracle.predict_proba(test), atol=2e-3
    )
    if not balanced:
        losses = -oracle.predict_log_proba(x)[np.arange(200), arrays["y_train"]]
        objective = losses.mean() + 4 / 400 * np.square(oracle.coef_).sum()
        assert run.result["chosen"]["objective"] == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize(
    ("keys", "oracle"),
    [({"optimizer__l2": 30}, Ridge(30)), ({"optimizer__l1": 1500}, Lasso(15, tol=1e-10))],
)
def test_penalised_regression_is_scikit_learns_in_any_units(keys, oracle):
    rng = np.random.default_rng(0)
    x = rng.normal(5, [1, 2, 0.5, 3, 1], (140, 5))
    y = 2000 + x @ [40, -25, 0, 0, 3] + rng.normal(0, 10, 140)
    np.savez("d.npz", x_train=x[:100], y_train=y[:100], x_test=x[100:], y_test=y[100:])
    run = trained("d.npz", **LBFGS, **keys)
    oracle.fit(x[:100], y[:100])
    np.testing.assert_allclose(run.predict(x[100:]), oracle.predict(x[100:]), atol=0.02)
    assert np.array_equal(head(run)["kernel"][:, 0] == 0, oracle.coef_ == 0)
    assert run.result["test"]["r2"] == pytest.approx(oracle.score(x[100:], y[100:]), abs=1e-4)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"optimizer__name": "sgd", "optimizer__learning_rate": 0.05},
        {"optimizer__name": "adamw", "optimizer__learning_rate": 0.01},
    ],
)
def test_l1_gives_exact_zeros_that_meet_the_optimality_conditions(keys):
    arrays = write_blobs(count=100, shape=(20,))
    np.savez("blobs.npz", **arrays, x_val=arrays["x_test"] + 1e-3, y_val=arrays["y_test"])
    run = trained(**LBFGS | keys, optimizer__l1=5, optimizer__l2=1, eval_every=5000)
    kernel, x = head(run)["kernel"], arrays["x_train"]
    errors = (
        scipy.special.softmax(x @ kernel + head(run)["bias"], axis=1) - np.eye(3)[arrays["y_train"]]
    )
    slope, zero = (x.T @ errors + kernel) / 100, kernel == 0
    assert 0.2 < zero.mean() < 0.9
    assert np.abs(slope[zero]).max() <= 0.05 + 1e-4
    np.testing.assert_allclose(slope[~zero], -0.05 * np.sign(kernel[~zero]), atol=1e-4)
    assert np.abs(errors.mean(axis=0)).max() < 1e-4  # The biases have no penalty.


def test_a_faint_penalty_on_separable_classes_is_still_solved(sample):
    few = sample.train.subsample(300)
    x, y = few.load()[:, ::2, ::2].reshape(300, -1) / 255, few.labels
    np.savez(
        "d.npz", x_train=x, y_train=y, x_val=x[:9] + 1, y_val=y[:9], x_test=x[:9] + 2, y_test=y[:9]
    )
    oracle = LogisticRegression(C=1000, tol=1e-9, max_iter=10_000).fit(x, y)
    best = (
        -oracle.predict_log_proba(x)[np.arange(300), y].mean() + np.square(oracle.coef_).sum() / 6e5
    )
    found = trained("d.npz", **LBFGS, optimizer__l2=1e-3).result["chosen"]["objective"]
    assert found == pytest.approx(best, rel=2e-3)


def test_a_short_last_batch_leaves_the_penalty_as_it_is_stated():
    arrays = write_blobs(count=130)
    np.savez("blobs.npz", **arrays, x_val=arrays["x_test"] + 1e-3, y_val=arrays["y_test"])
    keys = {"optimizer__name": "sgd", "optimizer__learning_rate": 0.02, "eval_every": 5000}
    run = trained(**LBFGS | keys, optimizer__l2=30)
    oracle = LogisticRegression(C=1 / 30, tol=1e-8).fit(arrays["x_train"], arrays["y_train"])
    np.testing.assert_allclose(head(run)["kernel"].T, oracle.coef_, atol=5e-3)


def test_a_users_softmax_loss_gets_two_outputs_for_two_classes():
    write_blobs(classes=2)
    own = jobs.run(
        training_config(**LBFGS, loss_function=optax.softmax_cross_entropy), Workdir("", "own")
    )
    assert own.read_result()["test"]["loss"] == pytest.approx(
        trained(**LBFGS).result["test"]["loss"], rel=1e-3
    )


def test_validation_is_scored_before_the_refit_sees_it(capsys):
    rng = np.random.default_rng(0)
    np.savez("noise.npz", x=rng.normal(size=(250, 400)), y=np.arange(250) % 2)
    run = trained(
        "noise.npz", **LBFGS | {"steps": 3}, optimizer__l2=0.01, data__validation_fraction=0.3
    )
    assert run.result["validation"]["accuracy"] < 0.7 < run.result["train"]["accuracy"]
    assert not run.result["chosen"]["converged"]
    assert "Raise steps" in capsys.readouterr().err


def test_many_classes_are_taken_in_few_parts():
    """Each part's gradient is as large as the weights, and thousands of them exhaust memory."""
    write_blobs(count=4000, classes=500, shape=(1024,))
    config = training_config(**LBFGS)
    shared = Datasets().get(config)
    assert (
        Setup.of(config, shared, shared.data.train).trainer()._solver.parallel.num_microbatches <= 2
    )


@pytest.mark.parametrize("l1", [0, 1])
@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (0, 1e7), (1e12, 1e5)])
def test_a_feature_with_a_large_offset_or_scale_hides_none_of_the_others(offset, scale, l1):
    rng = np.random.default_rng(0)
    y, x = rng.integers(0, 2, 600), rng.normal(size=(600, 6))
    x[:, 0] += 4 * y
    np.savez("plain.npz", x=x, y=y)
    np.savez("shifted.npz", x=x * [1, scale, 1, 1, 1, 1] + offset, y=y)
    keys = {"model__name": "linear", "optimizer__name": "lbfgs", "normalize": "unit"}
    keys |= {"optimizer__l2": 1 - l1, "optimizer__l1": l1, "steps": 5000}
    plain, shifted = (trained(f"{n}.npz", n, **keys).result for n in ("plain", "shifted"))
    assert shifted["chosen"]["objective"] == pytest.approx(plain["chosen"]["objective"], rel=0.02)
    assert shifted["test"]["accuracy"] > 0.95
