"""Fitting by minibatches: the compiled step, fed in the order that the seed gives."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import jax
import numpy as np

from research.base.devices import compiler_options, put, replicated
from research.data.feeds import Feed, Supply
from research.data.order import Order
from research.models.calling import Tree
from research.training.learner import RUNNING
from research.training.metrics import Metrics
from research.training.optimizer import Numbers, learning_rate
from research.training.step import Step, TrainState

_MOST_LOGS, _MOST_VALIDATIONS = 100, 50
_STEPS_FOR_A_MEAN = 50  # Fewer are logged together only to give a short run ten lines.


class Programs:
    """The compiled forms of a step, which serve every run that differs only in `Numbers`."""

    def __init__(self, step: Step) -> None:
        splitting = step.plan.splitting
        self.placement = _placement(step)
        jit = functools.partial(jax.jit, compiler_options=compiler_options())
        self.many = jit(step.many, donate_argnums=0, out_shardings=self.placement)
        self.stacked = jit(step.stacked, out_shardings=replicated(splitting.mesh))
        self.rate = jax.jit(functools.partial(learning_rate, step.config.optimizer))


def compile_start(step: Step) -> Callable[..., TrainState]:
    # It runs once, so unless the model is large, optimising it takes longer than it saves.
    hasty = {"xla_backend_optimization_level": 0} if step.plan.small else {}
    placed = {"out_shardings": _placement(step)} if step.plan.splitting.sharded else {}
    return jax.jit(step.initial_state, compiler_options=hasty, **placed)


def _placement(step: Step) -> Tree:
    splitting = step.plan.splitting
    return splitting.placement(
        splitting.sharded and jax.eval_shape(step.initial_state, np.uint32(0))
    )


class Descent:
    def __init__(
        self,
        step: Step,
        start: Callable[[np.uint32], TrainState],
        programs: Programs,
        feed: Feed,
        order: Order,
        validation_examples: int,
    ) -> None:
        config, epoch = step.config, order.steps_per_epoch
        self.steps, self.mesh = config.total_steps(epoch), step.plan.splitting.mesh
        least = min(_STEPS_FOR_A_MEAN, self.steps / 10)
        self.steps_between_logs = math.ceil(max(self.steps / _MOST_LOGS, least))
        # A validation split that is larger than the training split is not scored every epoch.
        epochs = max(self.steps / epoch / _MOST_VALIDATIONS, validation_examples / order.examples)
        self.steps_between_validations = epoch * math.ceil(epochs)
        self._start, self._programs, self._feed, self._order = start, programs, feed, order
        self._unrolled = step.plan.splitting.unrolled
        self._numbers = Numbers.of(
            config.optimizer, order.seed, self.steps, order.examples, step.objective.unit
        )

    def start(self) -> TrainState:
        return self._start(self._numbers.seed)

    def place(self, state: TrainState) -> TrainState:
        return put(state, self._programs.placement)

    def advance(self, state: TrainState, count: int) -> TrainState:
        for supply in self._supplies(state, count):
            # Waiting for the status also keeps a fast feed from queueing batches without end.
            if int(state.status) != RUNNING:
                break
            state = self._programs.many(state, self._numbers, supply)
        return state

    def advance_stack(
        self, learners: Sequence[Self], states: Sequence[TrainState], count: int
    ) -> list[TrainState]:
        """As `advance`, for learners that differ from this one only in numbers."""
        pairs = list(zip(learners, states, strict=True))
        numbers = [run._numbers for run in learners]
        alike = len({(run._order, int(state.step)) for run, state in pairs}) == 1
        streams = [run._supplies(state, count) for run, state in pairs[: 1 if alike else None]]
        for supplies in zip(*streams, strict=True):
            own = None if alike else np.stack([supply.examples for supply in supplies])
            states = self._programs.stacked(list(states), numbers, supplies[0], own)
        return list(states)

    def _supplies(self, state: TrainState, count: int) -> Iterator[Supply]:
        first, size = int(state.step), 1 if self._unrolled else count
        for start in range(first, first + count, size):
            yield from self._feed.supplies(self._order, start, size)

    def report(self, state: TrainState) -> tuple[TrainState, Metrics]:
        totals, step = {name: float(total) for name, total in state.totals.items()}, int(state.step)
        count = totals.pop("count")
        line = {
            "epoch": step / self._order.steps_per_epoch,
            "learning_rate": float(self._programs.rate(self._numbers, step - 1)),
            **{name: total / count for name, total in totals.items()},
        }
        zeros = put(dict.fromkeys(state.totals, np.float32(0)), replicated(self.mesh))
        return state._replace(totals=zeros), line

    def variables(self, state: TrainState) -> Tree:
        return state.average or {"params": state.params, **state.stats}
