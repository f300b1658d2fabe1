"""Which classes are taken for which, as `templates/confusion.html` shows it."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from research.reports.figures import confusion_heatmap

_MOST_TABULATED = 24


def confusion(labels: np.ndarray, predictions: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    counts = collections.Counter(zip(labels.tolist(), predictions.tolist(), strict=True))
    if len(names) <= _MOST_TABULATED:
        classes = range(len(names))
        return {"names": names, "table": [[counts[true, p] for p in classes] for true in classes]}
    mistakes = [(names[true], names[p], n) for (true, p), n in counts.most_common() if true != p]
    return {"heatmap": confusion_heatmap(labels, predictions, len(names)), "worst": mistakes[:15]}
