"""Training on the next pixel: the labels only choose a probe, once the checkpoint is chosen."""

import functools
from typing import Any

from jaxtyping import Array

from research.data.split import Split
from research.experiments.probing import with_best_probe
from research.experiments.train import TrainJob
from research.models.param_utils import Tree
from research.runs.scores import Scored
from research.training.loop import Loop, TrainResult


class GenerativeJob(TrainJob):
    def _validation_settings(self) -> dict[str, Any]:
        return {
            "validate": functools.partial(self._of_pixels, self._validation),
            "best_by": "loss",
            "loss_name": "pixel_loss",
        }

    def _complete(self, trained: TrainResult, loop: Loop) -> tuple[dict[str, Any], Scored]:
        trained.variables, probe = with_best_probe(self.first, self._validation, trained.variables)
        return {"probe": probe}, self._score(self._validation, trained.variables)

    def _further(self, split: Split, variables: Tree) -> Scored:
        metrics, influences, _ = self._of_pixels(split, variables)
        return Scored({"pixel_loss": metrics["loss"]}, {"pixel_loss": influences["loss"]})

    def _of_pixels(self, split: Split, variables: Tree) -> Scored:
        outputs = self.first.runner().map_split(_mean_likelihoods, variables, split)
        return self.first.trained_by.score(outputs, split.labels)


def _mean_likelihoods(model: Any, variables: Tree, inputs: Array) -> Array:
    return model.apply(variables, inputs, method="log_likelihoods").mean(axis=1, keepdims=True)
