"""Images a second, in training and in prediction, without compiling."""

from typing import Any

from research.base.errors import UserError
from research.data.dataset import Dataset
from research.data.sampler import Sampler
from research.experiments.analyses import cost
from research.experiments.configs import AnyExperiment, TrainExperiment
from research.experiments.shared import Shared
from research.runs.folder import RunFolder


def check(config: AnyExperiment, data: Dataset) -> None:
    if not isinstance(config, TrainExperiment) or config.optimizer.name == "lbfgs":
        raise UserError(
            "This study needs models that are trained on minibatches, not k-NN or L-BFGS."
        )


def measure(config: TrainExperiment, shared: Shared, folder: RunFolder) -> dict[str, Any]:
    found = cost.measure(config, shared, folder)
    epoch = Sampler(found["examples"], config.batch_size, config.seed).steps_per_epoch
    seconds, images = found["training_seconds"], config.total_steps(epoch) * config.batch_size
    return {
        "training_rate": images / seconds if seconds else None,
        "prediction_rate": 1 / found["prediction_seconds"],
    }
