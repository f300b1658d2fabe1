"""Scores of predictions, on the host and in float64. What is undefined is None."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

Metrics = dict[str, Any]
CALIBRATION_BINS = 15


def of_classes(
    labels: Int[np.ndarray, " examples"],
    scores: Float[np.ndarray, "examples classes"],
    confidences: Float[np.ndarray, " examples"],
) -> Metrics:
    """The highest score is the prediction; of equals, the first."""
    classes, predictions = scores.shape[1], scores.argmax(axis=1)
    right = predictions == labels
    hits, actual, predicted = (
        np.bincount(chosen, minlength=classes) for chosen in (labels[right], labels, predictions)
    )
    recall = _ratios(hits, actual)
    metrics: Metrics = {"accuracy": int(right.sum()) / len(labels), "correct": int(right.sum())}
    if classes > 5:
        own = np.take_along_axis(scores, labels[:, None], axis=1)
        ahead = (scores > own) | ((scores == own) & (np.arange(classes) < labels[:, None]))
        metrics["top5_accuracy"] = float(np.mean(ahead.sum(axis=1) < 5))
    metrics["balanced_accuracy"] = float(np.mean([r for r in recall if r is not None]))
    _, confidence, correct = calibration(confidences, right)
    metrics["calibration_error"] = float(np.abs(confidence - correct).sum() / len(labels))
    if classes == 2:
        metrics["roc_auc"] = _roc_auc(labels == 1, scores[:, 1] - scores[:, 0])
    return metrics | {"precision": _ratios(hits, predicted), "recall": recall}


def of_numbers(
    targets: Float[np.ndarray, " examples"], predictions: Float[np.ndarray, " examples"]
) -> Metrics:
    error = float(np.mean(np.square(predictions - targets)))
    r2 = 1 - error / float(targets.var()) if np.ptp(targets) else None
    return {"rmse": error**0.5, "r2": r2}


def calibration(
    confidences: Float[np.ndarray, " examples"], right: Bool[np.ndarray, " examples"]
) -> Float[np.ndarray, "3 bins"]:
    """In equal bins of confidence: the count, the summed confidence and the right answers."""
    bins = np.clip(np.ceil(confidences * CALIBRATION_BINS).astype(int) - 1, 0, CALIBRATION_BINS - 1)
    return np.stack([np.bincount(bins, w, CALIBRATION_BINS) for w in (None, confidences, right)])


def _roc_auc(positive: np.ndarray, scores: np.ndarray) -> float | None:
    from sklearn.metrics import roc_auc_score  # Slow to import.

    return float(roc_auc_score(positive, scores)) if 0 < positive.sum() < len(positive) else None


def _ratios(parts: np.ndarray, wholes: np.ndarray) -> list[float | None]:
    return [p / w if w else None for p, w in zip(parts.tolist(), wholes.tolist(), strict=True)]
