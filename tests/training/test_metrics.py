import numpy as np
import pytest
import scipy.special
from sklearn import metrics as oracle

from research.training import metrics
from research.training.objective import Classification, Regression, squared_error


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("classes", [2, 4, 9])
def test_class_scores_are_scikit_learns(classes, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, 300, p=rng.dirichlet(np.full(classes, 8)))
    logits = (rng.normal(size=(300, classes)) + np.eye(classes)[labels]).astype("f4")
    shares, predictions = scipy.special.softmax(logits.astype(float), axis=1), logits.argmax(axis=1)
    found = Classification(classes, smoothing=0.2).score(logits, labels).metrics
    expected = {
        "accuracy": oracle.accuracy_score(labels, predictions),
        "balanced_accuracy": oracle.balanced_accuracy_score(labels, predictions),
        "loss": oracle.log_loss(labels, shares),
        "precision": oracle.precision_score(labels, predictions, average=None),
        "recall": oracle.recall_score(labels, predictions, average=None),
    }
    if classes == 2:
        expected["roc_auc"] = oracle.roc_auc_score(labels, shares[:, 1])
    if classes > 5:
        expected["top5_accuracy"] = oracle.top_k_accuracy_score(labels, shares, k=5)
    assert found.keys() - expected.keys() == {"correct", "count", "calibration_error"}
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, rtol=1e-6)


def test_one_output_is_a_sigmoid_or_a_probability():
    outputs, labels = np.array([[-2.0], [0.25], [0.75], [3.0]], "f4"), np.array([0, 1, 0, 1])
    predictions, shares = Classification(2).postprocess(outputs)
    assert predictions.tolist() == [0, 1, 1, 1]
    np.testing.assert_allclose(shares[:, 1], scipy.special.expit(outputs[:, 0]), rtol=1e-6)
    assert Classification(2).score(outputs, labels).metrics["loss"] == pytest.approx(
        oracle.log_loss(labels, shares)
    )
    predictions, shares = Classification(2, squared_error).postprocess(outputs)
    assert predictions.tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(shares[:, 1], [0, 0.25, 0.75, 1], atol=1e-9)


def test_calibration_error_weighs_each_bins_gap():
    scores, labels = np.tile([1.0, 0.0], (5, 1)), np.array([0, 0, 1, 1, 0])
    found = metrics.classification_metrics(
        labels, scores, np.array([0.9, 0.9, 0.9, 0.9, 0.55])
    ).metrics
    assert found["calibration_error"] == pytest.approx(0.8 * 0.4 + 0.2 * 0.45)


def test_a_model_that_knows_nothing_is_not_flattered_by_ties():
    found = Classification(10).score(np.zeros((10, 10), "f4"), np.arange(10)).metrics
    assert (found["accuracy"], found["top5_accuracy"]) == (0.1, 0.5)


def test_what_is_undefined_is_none():
    found = Classification(2).score(np.array([[1, 0], [2, 0]], "f4"), np.array([0, 0])).metrics
    assert (found["roc_auc"], found["precision"], found["recall"]) == (None, [1, None], [1, None])
    assert metrics.regression_metrics(np.full(3, 0.1), np.zeros(3)).metrics["r2"] is None


def test_regression_is_scored_in_the_labels_units():
    rng = np.random.default_rng(0)
    outputs, labels = rng.normal(size=(50, 1)).astype("f4"), rng.normal(2000, 30, 50)
    found, predictions = (
        Regression(2000, 10).score(outputs, labels).metrics,
        2000 + 10 * outputs[:, 0].astype(float),
    )
    assert found["rmse"] == pytest.approx(oracle.root_mean_squared_error(labels, predictions))
    assert found["r2"] == pytest.approx(oracle.r2_score(labels, predictions))


@pytest.mark.parametrize("classes", [0, 2, 7])
def test_an_examples_influence_is_what_leaving_it_out_does(classes):
    rng = np.random.default_rng(classes)
    if classes:
        labels = rng.choice(classes, 400, p=rng.dirichlet(np.full(classes, 20)))
        outputs, objective = (
            rng.normal(size=(400, classes)) + np.eye(classes)[labels],
            Classification(classes),
        )
    else:
        labels = rng.normal(size=400)
        outputs, objective = labels[:, None] + rng.normal(size=(400, 1)), Regression(0, 1)
    whole = objective.score(outputs.astype("f4"), labels)
    without = [
        objective.score(np.delete(outputs, row, 0).astype("f4"), np.delete(labels, row)).metrics
        for row in range(12)
    ]
    assert len(whole.influences) == {0: 3, 2: 5, 7: 5}[classes]
    for name in whole.influences.keys() - {"calibration_error"}:  # Its bins' signs can flip.
        falls = [whole.metrics[name] - scores[name] for scores in without]
        np.testing.assert_allclose(whole.influences[name][:12], falls, rtol=0.04, atol=2e-5)
