"""Seconds to train and to predict, without compiling."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from research import knn
from research.experiments.configs import AnyExperiment, KNNExperiment
from research.experiments.shared import Shared
from research.inference.loading import load
from research.runs.folder import RunFolder

_PREDICTED = 500


def measure(config: AnyExperiment, shared: Shared, folder: RunFolder) -> dict[str, Any]:
    (train, validation), run = shared.hold_out(), load(folder.path)
    inputs = validation.subsample(_PREDICTED).load()
    inputs = np.resize(inputs, (len(inputs) + -len(inputs) % run.batch, *inputs.shape[1:]))
    if isinstance(config, KNNExperiment):  # Its training is taking a copy of the rows.
        batches, metric = train.batches, run.result["chosen"]["metric"]
        training = _seconds(
            lambda: [knn.Index(b, metric).shape for b in batches(shared.data.batch_limit)]
        )
    else:
        training = folder.read_json("cost.json")["training_seconds"]
    prediction = _seconds(lambda: run.predict_batches([inputs])) / len(inputs)
    return {"examples": len(train), "training_seconds": training, "prediction_seconds": prediction}


def _seconds(work: Callable[[], Any]) -> float:
    """The median of five calls, after one that compiles."""
    times = []
    for _ in range(6):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])
