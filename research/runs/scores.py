"""What each score means, and how scores, their intervals and variants are written."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from research.base.intervals import Bounds, Interval, Sample, interval

Metrics = dict[str, Any]
Samples = dict[str, Sample]  # By metric.
CLEAN_TEST = "clean_test"  # The test split without its leaked examples.
_IMBALANCE = 1.5  # The largest class over the smallest.


class MetricInfo(NamedTuple):
    title: str
    higher_is_better: bool
    percent: bool = False
    bounds: Bounds = "proportion"

    @property
    def unit(self) -> int:
        return 100 if self.percent else 1

    def text(self, value: float | None, sign: str = "") -> str:
        """Without its unit."""
        if value is None:
            return "undefined"
        return f"{100 * value:{sign}.2f}" if self.percent else f"{value:{sign}#.4g}".rstrip(".")

    def with_unit(self, value: float | None) -> str:
        return f"{self.text(value)}%" if self.percent and value is not None else self.text(value)

    @property
    def difference_unit(self) -> str:
        return " (points)" if self.percent else ""

    def interval_text(self, ends: Interval | None, sign: str = "") -> str:
        return "[{}, {}]".format(*(self.text(end, sign) for end in ends)) if ends else ""

    def heading(self, split: str) -> str:
        name = self.title if self.title[:2].isupper() else self.title.lower()
        return f"{split} {name}{' (%)' if self.percent else ''}"


METRICS = {
    "accuracy": MetricInfo("Accuracy", True, percent=True),
    "top5_accuracy": MetricInfo("Top-5 accuracy", True, percent=True),
    "balanced_accuracy": MetricInfo("Balanced accuracy", True, percent=True),
    "roc_auc": MetricInfo("ROC-AUC", True),
    "calibration_error": MetricInfo("Calibration error", False, bounds="positive"),
    "rmse": MetricInfo("RMSE", False, bounds="positive"),
    "r2": MetricInfo("R²", True, bounds="at_most_one"),
    "loss": MetricInfo("Loss", False, bounds="positive"),
    "pixel_loss": MetricInfo("Next-pixel loss", False, bounds="positive"),
}


class Scored(NamedTuple):
    """A model's scores on some examples, and each example's influence on each score."""

    metrics: Metrics
    influences: dict[str, np.ndarray]
    sizes: dict[str, float] = {}  # noqa: RUF012  Where a score weighs examples unequally.

    def __or__(self, other: "Scored") -> "Scored":
        return Scored(
            self.metrics | other.metrics,
            self.influences | other.influences,
            self.sizes | other.sizes,
        )

    def samples(self, clusters: np.ndarray) -> Samples:
        return {
            name: Sample.of(self.metrics[name], own, clusters, self.sizes.get(name, len(own)))
            for name, own in self.influences.items()
        }

    @classmethod
    def mean(cls, name: str, values: np.ndarray) -> "Scored":
        """A score that is the mean of a value for each example."""
        value = float(values.mean(dtype=float))
        return cls({name: value}, {name: (values - value) / len(values)})


def rank(metrics: Metrics, name: str) -> tuple[float, float]:
    """The higher, the better: by the metric of this name, and then by the loss."""
    return metrics[name] if METRICS[name].higher_is_better else -metrics[name], -metrics["loss"]


def for_the_log(metrics: Metrics) -> Metrics:
    """Without what `with_intervals` and `with_and_without_leaks` nest in them."""
    return {k: v for k, v in metrics.items() if k not in ("intervals", "clean", "imbalanced")}


def with_intervals(
    scored: Scored, labels: np.ndarray, clusters: np.ndarray, cross_validated: bool = False
) -> tuple[Metrics, Samples]:
    """The scores as result.json has them, and what comparisons need for intervals of their own."""
    samples, metrics = scored.samples(clusters), dict(scored.metrics)
    if labels.dtype.kind != "f":
        counts = np.unique_counts(labels).counts
        metrics["majority_rate"] = float(counts.max() / len(labels))
        metrics["imbalanced"] = bool(counts.max() > _IMBALANCE * counts.min())
    found = {k: interval([s], METRICS[k].bounds, cross_validated) for k, s in samples.items()}
    return metrics | {"intervals": {k: ends and list(ends) for k, ends in found.items()}}, samples


def with_and_without_leaks(
    score: Callable[[np.ndarray], Scored],
    labels: np.ndarray,
    clusters: np.ndarray,
    leaked: np.ndarray,
) -> tuple[Metrics, dict[str, Samples]]:
    """`score(mask)` on a whole test split and, if some of it has `leaked`, on the rest."""
    metrics, samples = with_intervals(score(np.ones(len(labels), bool)), labels, clusters)
    by_split = {"test": samples}
    if leaked.any():
        metrics |= {"leaked": int(leaked.sum()), "clean": None}
    if leaked.any() and (clean := ~leaked).any():
        metrics["clean"], by_split[CLEAN_TEST] = with_intervals(
            score(clean), labels[clean], clusters[clean]
        )
    return metrics, by_split


def label_of(columns: Mapping[str, str]) -> str:
    """`wide, learning_rate=0.1`, from a variant's name and its value on each axis."""
    leaves = [key.rpartition(".")[2] for key in columns]
    return ", ".join(
        value
        if key in ("variant", "run")
        else f"{leaf if leaves.count(leaf) == 1 else key}={value}"
        for leaf, (key, value) in zip(leaves, columns.items(), strict=True)
    )
