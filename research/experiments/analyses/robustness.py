"""Accuracy as images are corrupted, and how much images vary within a class and between classes."""

import math
from typing import Any

import numpy as np

from research import knn
from research.data.dataset import Dataset
from research.experiments.configs import AnyExperiment
from research.experiments.shared import Shared
from research.inference.corruptions import CORRUPTIONS, SEVERITIES, corrupt, random_draws
from research.inference.loading import load
from research.inference.robustness import check_corruptible, robustness
from research.reports.pictures import thumbnails
from research.runs.folder import RunFolder

TAKES_FEATURES = True
_SCORED, _MOST_PRODUCTS = 2000, 2**29


def check(config: AnyExperiment, data: Dataset) -> None:
    check_corruptible(data.preprocessor, data.validation is not None)


def measure(config: AnyExperiment, shared: Shared, folder: RunFolder) -> dict[str, Any]:
    return robustness(load(folder.path), shared.hold_out()[1].images.subsample(_SCORED))


def artifacts(shared: Shared) -> dict[str, Any]:
    train = shared.data.train.images
    few = train.subsample(
        min(1000, max(40, math.isqrt(_MOST_PRODUCTS // math.prod(train.store.shape))))
    )
    images, pairs = few.load(), np.triu_indices(len(few), 1)
    distances = np.asarray(knn.pairwise_distances(images, images))[pairs]
    same = few.labels[pairs[0]] == few.labels[pairs[1]]
    one, draws = images[:1], random_draws(few.digests[:1])
    return {
        "within": distances[same],
        "between": distances[~same],
        "examples": [
            thumbnails(corrupt(one, draws, kind, severity) for severity in SEVERITIES)
            for kind in CORRUPTIONS
        ],
    }
