"""From a training config and its data to a learner, with every check made before compiling."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np

from research.base.config import as_dict, as_flag_text, settings
from research.base.errors import UserError
from research.data.dataset import Dataset
from research.data.loader import DataLoader, make_loader, streams
from research.data.normalization import Normalization
from research.data.sampler import Sampler, initial_key
from research.data.split import Split
from research.data.stores import StreamedStore
from research.experiments import warm_start
from research.experiments.configs import TrainExperiment
from research.experiments.shared import Shared
from research.models.igpt import IGPT
from research.models.param_utils import Tree, layer_depths, mode
from research.models.summary import ModelSummary, summarize
from research.pretrained.model import Head, Pretrained
from research.runs.scores import Scored, rank
from research.training import objective as objectives
from research.training import plan
from research.training.convex import ConvexTrainer
from research.training.inference_runner import InferenceRunner
from research.training.metrics import Metrics
from research.training.minibatch import CompiledSteps, MinibatchTrainer, compile_init
from research.training.objective import Classification, NextPixel, Objective, Regression
from research.training.train_step import TrainStep
from research.training.trainer import Trainer

# The keys that a compiled step takes as arguments, or never sees.
_NOT_COMPILED = {
    *("seed", "steps", "epochs", "min_steps", "best_by", "eval_every", "checkpoint_every"),
    "model.initializer",
    *(f"optimizer.{key}" for key in ("learning_rate", "warmup", "weight_decay", "l1", "l2")),
}
_MODEL = ("model", "loss_function")  # The loss decides how many outputs two classes get.


def _structure(config: TrainExperiment, sections: tuple[str, ...] = ("",)) -> Hashable:
    """The values that shape what is compiled. Code counts by identity, as names can repeat."""
    return tuple(
        (key, id(value) if callable(value) else as_flag_text(value))
        for key, value, *_ in settings(config)
        if key.startswith(sections) and key not in _NOT_COMPILED
    )


def _checked_model(
    config: TrainExperiment, shared: Shared, example: tuple[int, ...]
) -> tuple[nn.Module, ModelSummary, Pretrained | None]:
    """With its shapes, and the checkpoint that it starts from."""
    names, key, start = shared.data.class_names, _structure(config, _MODEL), None
    # A linear model of two classes is the textbook's: one weight vector and a sigmoid.
    sigmoid = len(names) == 2 and config.model.is_linear and config.loss_function is None
    outputs = 1 if sigmoid else len(names) or 1
    if config.pretrained and shared.pretrained_source:
        given = config.model, shared.pretrained_source.model, Head(outputs, names, config.loss)
        fit = functools.partial(warm_start.from_checkpoint, *given)
        start = shared.get_or_create(("pretrained", key, config.loss), fit)
    model = start.model if start else config.model.build(outputs)
    config.check_model(model)
    shapes = shared.get_or_create(("outline", key), lambda: summarize(model, example))
    if not shapes.parameters:
        raise UserError("The model has no parameters to train.")
    if config.freeze and "head" not in shapes.variables["params"]:
        raise UserError("freeze trains the layer named `head`, and this model has none.")
    return model, shapes, start


@dataclasses.dataclass(frozen=True)
class Setup:
    """A model, ready to be fitted on `train`."""

    config: TrainExperiment
    shared: Shared
    train: Split
    model: nn.Module
    summary: ModelSummary
    objective: Classification | Regression
    normalization: Normalization
    plan: plan.Plan
    start: Pretrained | None = None

    @classmethod
    def of(cls, config: TrainExperiment, shared: Shared, train: Split) -> Self:
        store = train.store
        config.augment.check(store.shape, store.dtype)
        if config.optimizer.solves and isinstance(store, StreamedStore):
            raise UserError(
                "lbfgs needs the images in memory. Raise data.memory_gb, lower data.image_size, "
                "or set optimizer.name=adamw."
            )
        config.total_steps(Sampler(len(train), config.batch_size, config.seed).steps_per_epoch)
        objective = objectives.for_training(config, shared.data.class_names, train.labels)
        model, shapes, start = _checked_model(config, shared, store.shape)
        objectives.check_outputs(objective, shapes.output)
        fit = functools.partial(Normalization.fit, train, config.normalize)
        key = "normalization", train, config.normalize
        normalization = start.normalization if start else shared.get_or_create(key, fit)
        chosen = plan.make_plan(config, shapes)
        return cls(config, shared, train, model, shapes, objective, normalization, chosen, start)

    @property
    def data(self) -> Dataset:
        return self.shared.data

    @property
    def program_key(self) -> Hashable:
        """Equal for runs that one compiled step can train."""
        return self.train, _structure(self.config), self.config.optimizer.l1 > 0

    @property
    def streams(self) -> bool:
        return streams(self.train, self.data.resized_from, self.config.augment)

    @property
    def trained_by(self) -> Objective:
        """`objective` is always that of the labels, by which the run is scored."""
        return NextPixel() if self.config.loss == "next_pixel" else self.objective

    @property
    def _given(self) -> Tree:
        if self.start or not isinstance(self.model, IGPT):
            return self.start and self.start.variables
        key = "palette", self.train, self.normalization, _structure(self.config, _MODEL)
        given = self.model, self.train, self.normalization
        return self.shared.get_or_create(key, functools.partial(warm_start.with_palette, *given))

    def initial_variables(self) -> Tree:
        if self.start:
            return self.start.variables
        start = self.shared.get_or_create(
            ("variables", _structure(self.config, _MODEL), self._initializer),
            lambda: jax.jit(functools.partial(self.model.init, **mode(self.model, False))),
        )
        return start(
            initial_key(self.config.seed), np.zeros((1, *self.train.store.shape), np.float32)
        )

    def trainer(self, near: Tree = None) -> Trainer:
        """A convex fit starts from `near`, if that is given."""
        config, mesh, get_or_create = (
            self.config,
            self.plan.parallel.mesh,
            self.shared.get_or_create,
        )
        normalization, objective = self.normalization, self.trained_by
        if config.optimizer.solves:
            start = near or self.initial_variables()
            return ConvexTrainer(config, normalization, objective, self.train, start, mesh)

        def new_loader() -> DataLoader:
            labels, originals = objective.encode(self.train.labels), self.data.resized_from
            return make_loader(self.train, labels, originals, config.augment, normalization, mesh)

        loader = (
            new_loader()
            if self.streams
            else get_or_create(
                ("feed", self.train, normalization, mesh, objective.method), new_loader
            )
        )
        depths = layer_depths(layer.name.partition("/")[0] for layer in self.summary.layers)
        given = self.model, self.train.store.shape, normalization, objective, self.plan
        step = TrainStep(config, *given, loader.streams, loader.crops, depths)
        start = get_or_create(
            ("start", self.program_key, self._initializer, mesh), lambda: compile_init(step)
        )
        start = functools.partial(start, given=self._given)
        programs = get_or_create(("programs", self.program_key, mesh), lambda: CompiledSteps(step))
        sampler = Sampler(len(self.train), config.batch_size, config.seed)
        return MinibatchTrainer(
            step, start, programs, loader, sampler, len(self.shared.hold_out()[1])
        )

    def runner(self) -> InferenceRunner:
        key = _structure(self.config, _MODEL), self.normalization, self.plan.parallel.mesh
        given = self.model, self.normalization, plan.evaluation_batch(self.summary)
        return self.shared.get_or_create(("network", key), lambda: InferenceRunner(*given))

    def score(self, split: Split, variables: Tree) -> Scored:
        return self.objective.score(self.runner().outputs_for(variables, split), split.labels)

    def rank(self, scores: Metrics) -> tuple[float, ...]:
        """The higher, the better."""
        return rank(scores, self.metric)

    @property
    def metric(self) -> str:
        """What ranks checkpoints, probes and subnets."""
        if not self.data.class_names:
            return "loss"
        return "accuracy" if self.config.best_by in ("auto", "last") else self.config.best_by

    @property
    def code(self) -> list[str]:
        """The modules that this run uses, of those that only some runs do."""
        config, layers = self.config, self.summary.python_modules
        used = (
            ["training.convex"]
            if config.optimizer.solves
            else ["training.minibatch", "training.train_step", "data.loader"]
        )
        if config.optimizer.name == "muon":
            used.append("training.muon")
        if self.start or isinstance(self.model, IGPT):
            used.append("experiments.warm_start")
        if isinstance(self.model, IGPT):
            used += ["training.palette", "training.convex"]
        return used + [name for name in layers if name.startswith("research.")]

    @property
    def _initializer(self) -> Hashable:
        return getattr(self.config.model, "initializer", None)

    def describe(self, validation: Split) -> dict[str, Any]:
        """What a run folder records about its data and model."""
        described, shapes = self.shared.describe(validation), self.summary
        described["preprocessing"] = described["preprocessing"] | self.normalization.describe()
        if isinstance(self.objective, Regression):
            described["targets"] = {"mean": self.objective.mean, "std": self.objective.unit}
        return described | {
            "precision": self.plan.precision,
            "model": {
                "architecture": as_dict(
                    self.start.architecture if self.start else self.config.model
                ),
                "outputs": shapes.output[0],
                "parameters": shapes.parameters,
                "flops": shapes.flops,
                "evaluation_batch": plan.evaluation_batch(shapes),
            },
        }
