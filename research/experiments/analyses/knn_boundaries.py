"""k-NN's answer at every place on a plane."""

from typing import Any

import numpy as np

from research import knn
from research.base.errors import UserError
from research.data.dataset import Dataset
from research.experiments.configs import AnyExperiment, KNNExperiment
from research.experiments.shared import Shared
from research.inference.loading import load
from research.runs.folder import RunFolder

_SIDE, _MOST_CLASSES, _MOST_POINTS = 160, 7, 2000


def check(config: AnyExperiment, data: Dataset) -> None:
    if not isinstance(config, KNNExperiment) or data.train.store.shape != (2,):
        raise UserError("This study needs k-NN on points with two features, in a .npz file.")
    if len(data.class_names) > _MOST_CLASSES or len(data.train) > _MOST_POINTS:
        raise UserError(
            f"This study draws up to {_MOST_CLASSES} classes and {_MOST_POINTS:,} points. "
            "Set data.classes or data.train_limit."
        )


def measure(config: KNNExperiment, shared: Shared, folder: RunFolder) -> dict[str, Any]:
    """A row of digits for each height, from the bottom up."""
    low, high = _bounds(shared.data.train.load())
    x, y = (low + (high - low) * (np.arange(_SIDE)[:, None] + 0.5) / _SIDE).T
    classes, _ = load(folder.path).predict_batches(
        [np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)]
    )
    return {"regions": ["".join(map(str, row)) for row in classes.reshape(_SIDE, _SIDE).tolist()]}


def artifacts(shared: Shared) -> dict[str, Any]:
    """The outlier is the point farthest from its own class, for how near it is to another."""
    points, labels = shared.data.train.load().astype(float), shared.data.train.labels
    distances = np.array(knn.pairwise_distances(points, points))
    np.fill_diagonal(distances, np.inf)
    same = labels[:, None] == labels
    own, other = (np.where(mask, distances, np.inf).min(axis=1) for mask in (same, ~same))
    outlier = np.argmax(np.where(np.isfinite(own), own - other, -np.inf))
    return {"points": points, "labels": labels, "bounds": _bounds(points), "outlier": outlier}


def _bounds(points: np.ndarray) -> np.ndarray:
    low, high = points.min(axis=0).astype(float), points.max(axis=0).astype(float)
    margin = np.where(high > low, high - low, 1) / 12
    return np.stack([low - margin, high + margin])
