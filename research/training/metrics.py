"""Scores of predictions, on the host and in float64. What is undefined is None."""

import numpy as np
from jaxtyping import Bool, Float, Int

from research.runs.scores import Metrics as Metrics
from research.runs.scores import Scored

CALIBRATION_BINS = 15


def accuracy_metrics(
    labels: Int[np.ndarray, " examples"], predictions: Int[np.ndarray, " examples"], classes: int
) -> Scored:
    right = predictions == labels
    hits, actual, predicted = (
        np.bincount(chosen, minlength=classes) for chosen in (labels[right], labels, predictions)
    )
    recall = _ratios(hits, actual)
    weights = 1 / (np.count_nonzero(actual) * actual[labels])
    return Scored.mean("accuracy", right) | Scored(
        {
            "correct": int(right.sum()),
            "count": len(labels),
            "balanced_accuracy": float(np.mean([r for r in recall if r is not None])),
            "precision": _ratios(hits, predicted),
            "recall": recall,
        },
        {"balanced_accuracy": weights * (right - hits[labels] / actual[labels])},
        {"balanced_accuracy": float(1 / np.square(weights).sum())},
    )


def classification_metrics(
    labels: Int[np.ndarray, " examples"],
    scores: Float[np.ndarray, "examples classes"],
    confidences: Float[np.ndarray, " examples"],
) -> Scored:
    """The highest score is the prediction; of equals, the first."""
    classes, predictions = scores.shape[1], scores.argmax(axis=1)
    scored, right = accuracy_metrics(labels, predictions, classes), predictions == labels
    if classes > 5:
        own = np.take_along_axis(scores, labels[:, None], axis=1)
        ahead = (scores > own) | ((scores == own) & (np.arange(classes) < labels[:, None]))
        scored |= Scored.mean("top5_accuracy", ahead.sum(axis=1) < 5)
    _, confidence, correct = calibration(confidences, right)
    signs = np.sign(confidence - correct)[_bins(confidences)]
    scored |= Scored.mean("calibration_error", signs * (confidences - right))
    return scored | _roc_auc(labels == 1, scores[:, 1] - scores[:, 0]) if classes == 2 else scored


def regression_metrics(
    targets: Float[np.ndarray, " examples"], predictions: Float[np.ndarray, " examples"]
) -> Scored:
    errors, spreads = np.square(predictions - targets), np.square(targets - targets.mean())
    error, count = float(errors.mean()), len(targets)
    rmse = error**0.5
    scored = Scored(
        {"rmse": rmse, "r2": None}, {"rmse": (errors - error) / (2 * rmse or 1) / count}
    )
    if not np.ptp(targets):
        return scored
    unexplained = error / float(spreads.mean())
    influences = (unexplained * spreads - errors) / spreads.sum()
    return scored | Scored({"r2": 1 - unexplained}, {"r2": influences})


def calibration(
    confidences: Float[np.ndarray, " examples"], right: Bool[np.ndarray, " examples"]
) -> Float[np.ndarray, "3 bins"]:
    """In equal bins of confidence: the count, the summed confidence and the right answers."""
    bins = _bins(confidences)
    return np.stack([np.bincount(bins, w, CALIBRATION_BINS) for w in (None, confidences, right)])


def _bins(confidences: np.ndarray) -> np.ndarray:
    return np.clip(np.ceil(confidences * CALIBRATION_BINS).astype(int) - 1, 0, CALIBRATION_BINS - 1)


def _roc_auc(positive: np.ndarray, scores: np.ndarray) -> Scored:
    """From the share of the other class that each example is ranked rightly against (DeLong)."""
    if positive.all() or not positive.any():
        return Scored({"roc_auc": None}, {})

    def share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        below, up_to = others.searchsorted(values, "left"), others.searchsorted(values, "right")
        return (below + up_to) / (2 * len(others))

    above, below = scores[positive], scores[~positive]
    of_positives, of_negatives = share_below(above, below), 1 - share_below(below, above)
    value, influences = float(of_positives.mean()), np.empty(len(scores))
    influences[positive] = (of_positives - value) / len(above)
    influences[~positive] = (of_negatives - value) / len(below)
    # A random ranking is as precise as an accuracy on 3 times this many examples, a good one more.
    size = 4 / (1 / len(above) + 1 / len(below))
    return Scored({"roc_auc": value}, {"roc_auc": influences}, {"roc_auc": size})


def _ratios(parts: np.ndarray, wholes: np.ndarray) -> list[float | None]:
    return [p / w if w else None for p, w in zip(parts.tolist(), wholes.tolist(), strict=True)]
