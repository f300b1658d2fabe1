"""Three very different changes to an image, each the same L2 distance from it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from research import knn
from research.data.dataset import Dataset
from research.experiments.configs import AnyExperiment
from research.experiments.shared import Shared
from research.inference.loading import load
from research.inference.robustness import check_corruptible
from research.reports.pictures import thumbnails
from research.runs.folder import RunFolder

_MOST_VALUES, _SHOWN = 2**21, 5


def check(config: AnyExperiment, data: Dataset) -> None:
    check_corruptible(data.preprocessor, data.validation is not None)


def measure(config: AnyExperiment, shared: Shared, folder: RunFolder) -> dict[str, Any]:
    (copies, labels), run = (
        shared.get_or_create("copies", lambda: _copies(shared)),
        load(folder.path),
    )
    return {
        "accuracy": {kind: run.score([x], labels)["accuracy"] for kind, x in copies.items()},
        "count": len(labels),
    }


def artifacts(shared: Shared) -> dict[str, Any]:
    """A few images of different classes, each with its copies and the nearest of another class."""
    copies, labels = shared.get_or_create("copies", lambda: _copies(shared))
    few = shared.data.train.subsample(max(100, 4 * _MOST_VALUES // copies["original"][0].size))
    pool, rows = few.load(), np.unique(labels, return_index=True)[1][:_SHOWN]
    shown = {kind: images[rows] for kind, images in copies.items()}
    strangers = []
    for image, label in zip(shown["original"], labels[rows], strict=True):
        others = np.flatnonzero(few.labels != label)
        strangers.append(others[knn.search(pool[others], image[None], k=1).indices[0, 0]])
    shown["nearest of another class"] = pool[strangers]
    return {
        "kinds": list(shown),
        "images": [thumbnails([images]) for images in shown.values()],
        "distances": [_distances(shown["original"], images) for images in shown.values()],
        "labels": labels[rows],
        "strangers": few.labels[strangers],
    }


def equidistant(images: np.ndarray) -> dict[str, np.ndarray]:
    """The shift sets each image's distance, and the tint and the mask grow until they reach it."""
    height, width, channels = images.shape[1:]
    step = max(1, round(width / 16))
    shifted = np.pad(images, ((0, 0), (0, 0), (step, 0), (0, 0)), "edge")[:, :, :width]
    # Towards white for dark images and black for light ones, where there is room to go.
    away = np.where(images.mean(axis=(1, 2), keepdims=True) < 128, 255.0, -255.0)
    hue = np.array([1, 0.6, 0.3][:channels])
    dither = np.random.default_rng(0).random(images.shape[1:])  # So that the distance rises finely.
    y, x = np.abs(np.indices((height, width)) - np.reshape([height - 1, width - 1], (2, 1, 1)) / 2)
    outwards = np.maximum(y / height, x / width).ravel().argsort(kind="stable").argsort()
    middle = images[:, height // 4 : -height // 4, width // 4 : -width // 4]
    cover = np.where(middle.mean(axis=(1, 2, 3), keepdims=True) < 128, 255.0, 0.0)

    def tinted(amount: np.ndarray) -> np.ndarray:
        return np.floor(images + amount * away * hue + dither)

    def masked(amount: np.ndarray) -> np.ndarray:
        share = np.clip(amount * height * width - outwards.reshape(height, width, 1), 0, 1)
        return np.rint(images + share * (cover - images))

    wanted = _distances(images, shifted)
    grown = {change.__name__: _grown(images, change, wanted) for change in (tinted, masked)}
    return {"original": images, "shifted": shifted, **grown}


def _copies(shared: Shared) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Of validation images, without any whose three distances differ by over 1%."""
    validation = shared.hold_out()[1]
    few = validation.subsample(max(20, _MOST_VALUES // math.prod(validation.store.shape)))
    copies = equidistant(few.load())
    distances = np.array([_distances(copies["original"], x) for x in list(copies.values())[1:]])
    kept = np.ptp(distances, axis=0) <= 0.01 * distances[0]
    return {kind: images[kept] for kind, images in copies.items()}, few.labels[kept]


def _grown(
    images: np.ndarray, change: Callable[[np.ndarray], np.ndarray], wanted: np.ndarray
) -> np.ndarray:
    """By bisection, for every image at once."""
    amount = np.full((len(images), 1, 1, 1), 0.5)
    for halving in range(2, 24):
        changed = change(amount).clip(0, 255).astype(np.uint8)
        amount[:, 0, 0, 0] += np.sign(wanted - _distances(images, changed)) * 0.5**halving
    return changed


def _distances(images: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.subtract(images, others, dtype=float).reshape(len(images), -1), axis=1)
