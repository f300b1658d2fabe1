"""Confidence intervals that cover both the finite evaluation set and the spread over seeds.

A score is linearised: each evaluation example has an influence, which is about how much the score
would fall if that example were left out. The squared influences sum to the score's variance. Copies
and groups are summed first, as in a cluster-robust standard error. Over several runs, the variance
of the examples and that of the seeds combine as in two-way clustering (Cameron, Gelbach and Miller,
2011). tests/base/test_intervals.py measures the coverage by simulation.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy.special

CONFIDENCE = 0.95
# Where one run trains on what another is scored on, their errors are correlated through the
# training data too. No unbiased estimate of that exists (Bengio and Grandvalet, 2004). It lies
# between none and all of the covariance through shared evaluation examples. Simulations of k-NN and
# linear models call for these shares of it, for a score and for a paired difference.
_THROUGH_TRAINING = {False: 0.75, True: 0.4}

Interval = tuple[float, float]
# The range of a score: 0 to 1, from 0 up, up to 1, or any. A difference of proportions is -1 to 1.
Bounds = Literal["proportion", "positive", "at_most_one", "difference", "none"]


class Sample(NamedTuple):
    """One run's score on one split."""

    value: float
    clusters: np.ndarray  # A distinct ID for each set of examples that are not independent.
    influences: np.ndarray  # Summed within each cluster.
    size: float  # The number of examples. If they have unequal weights, Kish's effective number.
    is_difference: bool = False

    @classmethod
    def of(cls, value: float, influences: np.ndarray, clusters: np.ndarray, size: float) -> Self:
        """From the influence and the cluster of each example."""
        ids, places = np.unique(clusters, return_inverse=True)
        return cls(value, ids, np.bincount(places, influences, len(ids)), size)

    def minus(self, other: Self) -> Self:
        """The paired difference from another score on the same examples."""
        clusters = np.concatenate([self.clusters, other.clusters])
        influences = np.concatenate([self.influences, -other.influences])
        difference = self.of(self.value - other.value, influences, clusters, self.size)
        return difference._replace(is_difference=True)


def mean_of(samples: Sequence[Sample]) -> Sample:
    clusters = np.concatenate([sample.clusters for sample in samples])
    influences = np.concatenate([sample.influences for sample in samples]) / len(samples)
    value, size = np.mean([(sample.value, sample.size) for sample in samples], axis=0)
    mean = Sample.of(float(value), influences, clusters, float(size))
    return mean._replace(is_difference=samples[0].is_difference)


def interval(
    samples: Sequence[Sample],
    bounds: Bounds = "none",
    cross_validated: bool = False,
    confidence: float = CONFIDENCE,
) -> Interval | None:
    """For the mean of independent repeats, or None if they were scored on a single cluster.

    Each repeat may have its own evaluation examples, drawn from one pool. `cross_validated` says
    that within each repeat, every example was also trained on.
    """
    mean, runs = mean_of(samples), len(samples)
    if (count := len(mean.clusters)) < 2:
        return None
    of_mean = float(np.square(mean.influences).sum())
    of_each = sum(float(np.square(sample.influences).sum()) for sample in samples) / runs
    variance, critical = of_mean * count / (count - 1), _critical(count - 1, confidence)
    if bounds == "proportion" and count >= mean.size:  # Wilson's interval needs no corrections.
        variance, critical = of_mean, _critical(math.inf, confidence)
    through_training = _THROUGH_TRAINING[samples[0].is_difference]
    if cross_validated:
        variance += through_training * of_mean
    elif any(len(sample.clusters) < count for sample in samples):
        variance += through_training * max(of_mean - of_each / runs, 0)
    size = mean.size * count / np.mean([len(sample.clusters) for sample in samples])
    if bounds == "difference":  # Two models that agree on every example so far need not always.
        variance += 0.5 / size**2 / runs
    if runs > 1:
        # Chance on the examples already spreads the runs. Only the excess is due to the seeds.
        by_chance = (of_each - of_mean) / (runs - 1)
        spread = float(np.var([sample.value for sample in samples], ddof=1)) / runs
        # Each part of the variance has its own degrees of freedom, as in Banerjee (1961). Few runs
        # may agree by luck, so the fewer they are, the less of their spread is put down to chance.
        widening = max(_critical(runs - 1, confidence) / critical, 1)
        variance += max(spread - by_chance / math.sqrt(widening), 0) * widening**2
    most = size * runs if variance > 1e-18 else min(size, count)
    return _around(mean.value, variance, critical, bounds, most)


def interval_over_runs(values: Sequence[float], held_out_share: float = 0.0) -> Interval | None:
    """For runs that saved no influences: Student's interval, which takes their examples as given.

    Over repeated cuts, `held_out_share` widens it as Nadeau and Bengio (2003) do.
    """
    if len(values) < 2:
        return None
    variance = np.var(values, ddof=1) * (1 / len(values) + held_out_share / (1 - held_out_share))
    reach = _critical(len(values) - 1, CONFIDENCE) * math.sqrt(variance)
    return float(np.mean(values)) - reach, float(np.mean(values)) + reach


def _critical(freedom: float, confidence: float) -> float:
    return float(scipy.special.stdtrit(min(freedom, 1e15), (1 + confidence) / 2))


def _around(
    value: float, variance: float, critical: float, bounds: Bounds, most: float
) -> Interval:
    reach = critical * math.sqrt(variance)
    if bounds == "proportion":  # Wilson's interval, for the number of examples that it is worth.
        worth = min(value * (1 - value) / variance, most) if variance > 1e-18 else most
        pull = critical**2 / max(worth, 1e-9)
        centre, reach = value + pull / 2, math.sqrt(pull * value * (1 - value) + pull**2 / 4)
        return max((centre - reach) / (1 + pull), 0.0), min((centre + reach) / (1 + pull), 1.0)
    if bounds == "at_most_one":
        low, high = _around(1 - value, variance, critical, "positive", most)
        return 1 - high, 1 - low
    if bounds == "positive" and reach < value:  # Errors are skewed, and their logarithms less so.
        return value * math.exp(-reach / value), value * math.exp(reach / value)
    if bounds == "positive" and value >= 0:
        return 0.0, value + 2 * reach
    if bounds == "difference":
        return max(value - reach, -1.0), min(value + reach, 1.0)
    return value - reach, value + reach
