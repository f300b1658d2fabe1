"""Minibatch training: it calls the compiled `train_step` on batches from a data loader."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import jax
import numpy as np

from research.base.devices import compiler_options, put, replicated
from research.data.loader import Batches, DataLoader
from research.data.sampler import Sampler
from research.models.param_utils import Tree
from research.training.metrics import Metrics
from research.training.optimizer import Hyperparams, learning_rate
from research.training.train_step import TrainState, TrainStep
from research.training.trainer import RUNNING

_MOST_LOGS, _MOST_VALIDATIONS = 100, 50
_STEPS_FOR_A_MEAN = 50  # Fewer are logged together only to give a short run ten lines.


class CompiledSteps:
    """The compiled forms of a step, which serve every run that differs only in `Hyperparams`."""

    def __init__(self, step: TrainStep) -> None:
        parallel = step.plan.parallel
        self.placement = _placement(step)
        jit = functools.partial(jax.jit, compiler_options=compiler_options())
        self.train_steps = jit(step.train_steps, donate_argnums=0, out_shardings=self.placement)
        self.vmapped_train_steps = jit(
            step.vmapped_train_steps, out_shardings=replicated(parallel.mesh)
        )
        self.rate = jax.jit(functools.partial(learning_rate, step.config.optimizer))


def compile_init(step: TrainStep) -> Callable[..., TrainState]:
    # It runs once, so unless the model is large, optimising it takes longer than it saves.
    hasty = {"xla_backend_optimization_level": 0} if step.plan.small else {}
    placed = {"out_shardings": _placement(step)} if step.plan.parallel.sharded else {}
    return jax.jit(step.initial_state, compiler_options=hasty, **placed)


def _placement(step: TrainStep) -> Tree:
    parallel = step.plan.parallel
    return parallel.placement(parallel.sharded and jax.eval_shape(step.initial_state, np.uint32(0)))


class MinibatchTrainer:
    def __init__(
        self,
        step: TrainStep,
        start: Callable[[np.uint32], TrainState],
        programs: CompiledSteps,
        loader: DataLoader,
        sampler: Sampler,
        validation_examples: int,
    ) -> None:
        config, epoch = step.config, sampler.steps_per_epoch
        self.steps, self.mesh = config.total_steps(epoch), step.plan.parallel.mesh
        least = min(_STEPS_FOR_A_MEAN, self.steps / 10)
        self.steps_between_logs = math.ceil(max(self.steps / _MOST_LOGS, least))
        # A validation split that is larger than the training split is not scored every epoch.
        epochs = max(self.steps / epoch / _MOST_VALIDATIONS, validation_examples / sampler.examples)
        self.steps_between_validations = epoch * math.ceil(epochs)
        self._start, self._programs, self._loader, self._sampler = start, programs, loader, sampler
        self._unrolled = step.plan.parallel.unrolled
        self._hyperparams = Hyperparams.of(
            config.optimizer, sampler.seed, self.steps, sampler.examples, step.objective.unit
        )

    def init_state(self) -> TrainState:
        return self._start(self._hyperparams.seed)

    def to_devices(self, state: TrainState) -> TrainState:
        return put(state, self._programs.placement)

    def train(self, state: TrainState, count: int) -> TrainState:
        for batches in self._iterate(state, count):
            # Waiting for the status also keeps a fast loader from queueing batches without end.
            if int(state.status) != RUNNING:
                break
            state = self._programs.train_steps(state, self._hyperparams, batches)
        return state

    def train_stacked(
        self, trainers: Sequence[Self], states: Sequence[TrainState], count: int
    ) -> list[TrainState]:
        """As `train`, under vmap, for trainers that differ from this one only in `Hyperparams`."""
        pairs = list(zip(trainers, states, strict=True))
        hyperparams = [run._hyperparams for run in trainers]
        alike = len({(run._sampler, int(state.step)) for run, state in pairs}) == 1
        streams = [run._iterate(state, count) for run, state in pairs[: 1 if alike else None]]
        for per_run in zip(*streams, strict=True):
            own = None if alike else np.stack([batches.indices for batches in per_run])
            states = self._programs.vmapped_train_steps(list(states), hyperparams, per_run[0], own)
        return list(states)

    def _iterate(self, state: TrainState, count: int) -> Iterator[Batches]:
        first, size = int(state.step), 1 if self._unrolled else count
        for start in range(first, first + count, size):
            yield from self._loader.iterate(self._sampler, start, size)

    def take_metrics(self, state: TrainState) -> tuple[TrainState, Metrics]:
        totals, step = {name: float(total) for name, total in state.totals.items()}, int(state.step)
        count = totals.pop("count")
        line = {
            "epoch": step / self._sampler.steps_per_epoch,
            "learning_rate": float(self._programs.rate(self._hyperparams, step - 1)),
            **{name: total / count for name, total in totals.items()},
        }
        zeros = put(dict.fromkeys(state.totals, np.float32(0)), replicated(self.mesh))
        return state._replace(totals=zeros), line

    def variables(self, state: TrainState) -> Tree:
        return state.ema_variables or {"params": state.params, **state.model_state}
