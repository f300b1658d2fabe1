"""What least squares and logistic regression each give as the chance of a class."""

from typing import Any

import numpy as np
import scipy.special

from research.base.errors import UserError
from research.data.dataset import Dataset
from research.experiments.configs import AnyExperiment, TrainExperiment
from research.experiments.setup import Setup
from research.experiments.shared import Shared
from research.runs.checkpoints import read_best
from research.runs.folder import RunFolder

_EXAMPLES = 2000


def check(config: AnyExperiment, data: Dataset) -> None:
    if (
        not isinstance(config, TrainExperiment)
        or not config.model.is_linear
        or len(data.class_names) != 2
    ):
        raise UserError(
            "This study needs the linear model and two classes. Set data.positive_class."
        )
    if data.validation is None:
        raise UserError("This study measures on validation data. Set data.hold_out=true.")


def measure(config: TrainExperiment, shared: Shared, folder: RunFolder) -> dict[str, Any]:
    train, validation = shared.hold_out()
    runner, few = Setup.of(config, shared, train).runner(), validation.subsample(_EXAMPLES)
    outputs = runner.outputs(read_best(folder)["variables"], few.batches(runner.batch))[:, 0]
    estimates = outputs if config.loss == "squared" else scipy.special.expit(outputs)
    return {
        "estimates": np.round(estimates.astype(float), 5).tolist(),
        "labels": few.labels.tolist(),
    }
