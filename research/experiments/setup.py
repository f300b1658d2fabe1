"""From a training config and its data to a learner, with every check made before compiling."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np

from research.base.errors import UserError
from research.data.dataset import Dataset, Split
from research.data.feeds import make_feed
from research.data.normalization import Normalization
from research.data.order import Order, initial_key
from research.data.stores import MemoryStore
from research.experiments.configs import TrainExperiment
from research.models.calling import Tree
from research.models.shapes import Outline, outline
from research.training import objective as objectives
from research.training import plan
from research.training.convex import Convex
from research.training.descent import Descent
from research.training.learner import Learner
from research.training.network import Network
from research.training.objective import Classification, Regression
from research.training.step import Step


@dataclasses.dataclass(frozen=True)
class Setup:
    """A model, ready to be fitted on `train`."""

    config: TrainExperiment
    data: Dataset
    train: Split
    model: nn.Module
    outline: Outline
    objective: Classification | Regression
    normalization: Normalization
    plan: plan.Plan

    @classmethod
    def of(cls, config: TrainExperiment, data: Dataset, train: Split) -> Self:
        store, classes = train.store, len(data.class_names)
        config.augment.check(store.shape, store.dtype)
        if config.optimizer.name == "lbfgs" and not isinstance(store, MemoryStore):
            raise UserError(
                "lbfgs needs the images in memory. Raise data.memory_gb, lower data.image_size, "
                "or set optimizer.name=adamw."
            )
        config.total_steps(Order(len(train), config.batch_size, config.seed).steps_per_epoch)
        objective = objectives.for_training(config, data.class_names, train.labels)
        # A linear model of two classes is the textbook's: one weight vector and a sigmoid.
        model = config.model.build(1 if classes == 2 and config.model.is_linear else classes or 1)
        shapes = outline(model, store.shape)
        if not shapes.parameters:
            raise UserError("The model has no parameters to train.")
        objectives.check_outputs(objective, shapes.output)
        normalization = Normalization.fit(train, config.normalize)
        chosen = plan.make_plan(config, shapes)
        return cls(config, data, train, model, shapes, objective, normalization, chosen)

    def learner(self, near: Tree = None) -> Learner:
        """A convex fit starts from `near`, if that is given."""
        config, mesh = self.config, self.plan.splitting.mesh
        shape, normalization, objective = self.train.store.shape, self.normalization, self.objective
        if config.optimizer.name == "lbfgs":
            start = near or jax.jit(self.model.init)(
                initial_key(config.seed), np.zeros((1, *shape))
            )
            return Convex(config, normalization, objective, self.train, start, mesh)
        labels, originals = objective.encode(self.train.labels), self.data.resized_from
        feed = make_feed(self.train, labels, originals, config.augment, normalization, mesh)
        step = Step(
            config, self.model, shape, normalization, objective, self.plan, feed.streams, feed.crops
        )
        return Descent(step, feed, Order(len(self.train), config.batch_size, config.seed))

    def network(self) -> Network:
        return Network(self.model, self.normalization, plan.evaluation_batch(self.outline))

    def describe(self) -> dict[str, Any]:
        """What a run folder records about its data and model."""
        described, shapes = self.data.describe(), self.outline
        described["preprocessing"] |= {
            "mean": self.normalization.mean,
            "std": self.normalization.std,
        }
        if isinstance(self.objective, Regression):
            described["targets"] = {"mean": self.objective.mean, "std": self.objective.unit}
        return described | {
            "model": {
                "outputs": shapes.output[0],
                "parameters": shapes.parameters,
                "flops": shapes.flops,
                "evaluation_batch": plan.evaluation_batch(shapes),
            }
        }
