"""Fitting by minibatches: the compiled step, fed in the order that the seed gives."""

import functools
import math

import jax
import numpy as np

from research.base.devices import replicated
from research.data.feeds import Feed
from research.data.order import Order
from research.models.calling import Tree
from research.training.metrics import Metrics
from research.training.optimizer import Numbers, learning_rate
from research.training.step import Step, TrainState

_MOST_LOGS, _MOST_VALIDATIONS = 100, 50


class Descent:
    def __init__(self, step: Step, feed: Feed, order: Order) -> None:
        config, epoch = step.config, order.steps_per_epoch
        self.steps, self.mesh = config.total_steps(epoch), step.plan.splitting.mesh
        self.steps_between_logs = math.ceil(self.steps / _MOST_LOGS)
        self.steps_between_validations = epoch * math.ceil(self.steps / epoch / _MOST_VALIDATIONS)
        self._step, self._feed, self._order = step, feed, order
        self._numbers = Numbers.of(
            config.optimizer, order.seed, self.steps, order.examples, step.objective.unit
        )
        self._rate = jax.jit(functools.partial(learning_rate, config.optimizer))
        # It runs once, so unless the model is large, optimising it takes longer than it saves.
        hasty = {"xla_backend_optimization_level": 0} if step.plan.small else {}
        self._start = jax.jit(step.initial_state, compiler_options=hasty)
        self._many = jax.jit(
            step.many,
            donate_argnums=0,
            out_shardings=replicated(self.mesh),
        )

    def start(self) -> TrainState:
        return self._start(self._numbers.seed)

    def advance(self, state: TrainState, count: int) -> TrainState:
        for supply in self._feed.supplies(self._order, int(state.step), count):
            # Waiting keeps a fast feed from queueing batches without end.
            state = self._many(jax.block_until_ready(state), self._numbers, supply)
        return state

    def report(self, state: TrainState) -> tuple[TrainState, Metrics]:
        totals, step = {name: float(total) for name, total in state.totals.items()}, int(state.step)
        count = totals.pop("count")
        line = {
            "epoch": step / self._order.steps_per_epoch,
            "learning_rate": float(self._rate(self._numbers, step - 1)),
            **{name: total / count for name, total in totals.items()},
        }
        zeros = jax.device_put(dict.fromkeys(state.totals, np.float32(0)), replicated(self.mesh))
        return state._replace(totals=zeros), line

    def variables(self, state: TrainState) -> Tree:
        return state.average or {"params": state.params, **state.stats}
