"""Intervals cover the truth 93% to 98% of the time, in simulations whose truth is known."""

import numpy as np
import pytest
import scipy.stats
from scipy.special import ndtr

from research.base.intervals import Sample, interval, interval_over_runs
from research.runs.scores import with_intervals
from research.training import metrics


def accuracy(right, ids):
    return Sample.of(right.mean(), (right - right.mean()) / len(right), ids, len(right))


def check_coverage(intervals, truth):
    low, high = np.transpose(intervals)
    assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.98


@pytest.mark.parametrize(("right", "count"), [(0, 10), (8, 10), (818, 1000), (30, 30)])
def test_one_accuracy_gets_wilsons_interval(right, count):
    sample = accuracy(np.arange(count) < right, np.arange(count))
    expected = scipy.stats.binomtest(right, count).proportion_ci(method="wilson")
    assert interval([sample], "proportion") == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("examples", "runs", "seed_noise"),
    [(40, 5, 0), (100, 3, 0.3), (400, 3, 0), (400, 5, 0.15), (400, 10, 0.5)],
)
def test_seeds_on_one_evaluation_set(examples, runs, seed_noise):
    """Examples are easy or hard, for both methods and for each. Seeds are good or bad."""
    rng, ids = np.random.default_rng(0), np.arange(examples)
    means, differences = [], []
    for _ in range(1500):
        ease = rng.normal(size=examples) + 0.5 * rng.normal(size=(2, 1, examples))
        luck = seed_noise * rng.normal(size=(2, runs, 1)) + 0.5 * rng.normal(
            size=(2, runs, examples)
        )
        right = ease + luck + np.array([1.1, 1])[:, None, None] > 0
        ours, theirs = ([accuracy(run, ids) for run in method] for method in right)
        means.append(interval(ours, "proportion"))
        differences.append(interval(list(map(Sample.minus, ours, theirs)), "difference"))
    truths = ndtr(np.array([1.1, 1]) / np.sqrt(1.5 + seed_noise**2))
    check_coverage(means, truths[0])
    check_coverage(differences, truths[0] - truths[1])


@pytest.mark.parametrize(("cuts", "folds"), [(10, False), (3, False), (1, True)])
def test_k_nn_on_coin_tosses_over_cuts_of_one_data_set(cuts, folds):
    """Every method's true accuracy is a half. Student's interval over the cuts falls far short."""
    rng, differences, students = np.random.default_rng(0), [], []
    for _ in range(800):
        labels, points = rng.integers(0, 2, 200), rng.normal(size=(200, 8))
        distances, samples = np.square(points).sum(axis=1) - 2 * points @ points.T, []
        for _ in range(cuts):
            part = rng.permutation(200) // 40
            scored = np.flatnonzero(folds | (part == 0))
            apart = np.where(part[scored, None] == part, np.inf, distances[scored])
            voters = labels[apart.argsort(axis=1)[:, :5]]
            by_k = [(voters[:, :k].mean(axis=1) > 0.5) == labels[scored] for k in (1, 5)]
            samples.append(accuracy(by_k[0], scored).minus(accuracy(by_k[1], scored)))
        differences.append(interval(samples, "difference", cross_validated=folds))
        students.append(interval_over_runs([sample.value for sample in samples]))
    check_coverage(differences, 0)
    if cuts == 10:
        assert np.mean([low <= 0 <= high for low, high in students]) < 0.85


def test_groups_of_examples_that_are_right_or_wrong_together():
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(30), 8)
    draws = (rng.normal(size=30)[patients] + 0.3 * rng.normal(size=240) for _ in range(2000))
    found = [interval([accuracy(draw > -0.5, patients)], "proportion") for draw in draws]
    check_coverage(found, ndtr(0.5 / np.sqrt(1.09)))


def test_other_metrics_of_one_run():
    rng, found = np.random.default_rng(0), []
    for _ in range(1500):
        labels = (rng.random(300) < 0.15).astype(int)
        margin, targets = rng.normal(size=300) + 2 * labels - 1.2, rng.normal(size=300)
        scores = np.stack([-margin, margin], axis=1)
        scored = metrics.classification_metrics(labels, scores, np.full(300, 0.9))
        scored |= metrics.regression_metrics(targets, targets + 0.5 * rng.normal(size=300))
        found.append(with_intervals(scored, labels, np.arange(300))[0]["intervals"])
    truths = {"rmse": 0.5, "r2": 0.75, "roc_auc": ndtr(2**0.5)}
    truths["balanced_accuracy"] = (ndtr(1.2) + ndtr(0.8)) / 2
    for name, truth in truths.items():
        check_coverage([intervals[name] for intervals in found], truth)
