"""What a penalty does to the weights."""

from typing import Any

import numpy as np

from research.base.errors import UserError
from research.data.dataset import Dataset
from research.experiments.configs import AnyExperiment, TrainExperiment
from research.experiments.shared import Shared
from research.models.param_utils import weights_of
from research.runs.checkpoints import read_best
from research.runs.folder import RunFolder

TAKES_FEATURES = True


def check(config: AnyExperiment, data: Dataset) -> None:
    if not isinstance(config, TrainExperiment):
        raise UserError("This study needs trained models, not k-NN.")


def measure(config: TrainExperiment, shared: Shared, folder: RunFolder) -> dict[str, Any]:
    weights = np.concatenate(
        [w.ravel() for w in weights_of(read_best(folder)["variables"]["params"])]
    )
    limit = float(np.abs(weights).max()) or 1.0
    counts, edges = np.histogram(weights[weights != 0], 61, (-limit, limit))
    return {
        "zero_share": float(np.mean(weights == 0)),
        "counts": counts.tolist(),
        "edges": edges.tolist(),
    }
