"""The training step: augment, differentiate and update, many times in one dispatch."""

import contextlib
import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from research.base.devices import by_example
from research.data.augment.pipeline import augment
from research.data.feeds import Supply
from research.data.normalization import Normalization
from research.data.order import example_keys, initial_key, step_key
from research.models.backbone import Backbone
from research.models.calling import Tree, dropout_by_example, lowered, mode
from research.training import optimizer
from research.training.config import TrainConfig
from research.training.gradients import Totals, masked_totals
from research.training.learner import DIVERGED, RUNNING
from research.training.objective import Objective
from research.training.optimizer import Numbers
from research.training.plan import Plan

# A loss can explode without ever overflowing. This many times the first counts as divergence.
_EXPLODED = 1e8


class TrainState(NamedTuple):
    step: Array
    status: Array
    params: Tree
    stats: Tree  # The model's other collections, such as BatchNorm's.
    optimizer: Tree
    average: Tree  # Of all the variables, if there is an EMA.
    first_loss: Array
    totals: Totals  # Since the last report.


class Batch(NamedTuple):
    inputs: Float[Array, "batch ..."]
    targets: Float[Array, "batch targets"]
    counts: Bool[Array, " batch"]  # False for what fills up an epoch's last batch.
    keys: PRNGKeyArray
    step_keys: PRNGKeyArray  # All the same, so that each part of a batch has it.


@dataclasses.dataclass(frozen=True)
class Step:
    """All that is fixed when the step is compiled. Its methods are pure."""

    config: TrainConfig
    model: nn.Module
    example: tuple[int, ...]
    normalization: Normalization
    objective: Objective
    plan: Plan
    streamed: bool = False
    cropped: bool = False
    depths: Mapping[str, int] = dataclasses.field(default_factory=dict)  # Below the head.

    def initial_state(self, seed: Array, given: Tree = None) -> TrainState:
        """With random variables, except for the collections that are `given`."""
        inputs = jnp.zeros((1, *self.example))
        outputs, variables = self.model.init_with_output(
            initial_key(seed), inputs, **mode(self.model, False)
        )
        targets = self.objective.targets(jnp.zeros(1, jnp.int32))
        totals = masked_totals(self.objective.measures(outputs, targets), jnp.zeros(1, bool))
        variables = {**variables, **(given or {})}
        params = variables["params"]
        return TrainState(
            step=jnp.int32(0),
            status=jnp.int32(RUNNING),
            params=params,
            stats={name: tree for name, tree in variables.items() if name != "params"},
            optimizer=optimizer.initial_state(self.config.optimizer, self._trained(params)),
            average=variables if self.config.optimizer.ema else {},
            first_loss=jnp.float32(0),
            totals=optax.tree.zeros_like(totals),
        )

    def many(self, state: TrainState, numbers: Numbers, supply: Supply) -> TrainState:
        """The count is data, so one program serves any grouping of the steps, bit for bit."""
        if self.plan.splitting.unrolled:  # Then each supply has one step.
            return self.one(state, numbers, supply, supply.examples[0])
        first = state.step
        return jax.lax.while_loop(
            lambda state: (state.step < first + supply.steps) & (state.status == RUNNING),
            lambda state: self.one(state, numbers, supply, supply.examples[state.step - first]),
            state,
        )

    def stacked(
        self,
        states: Sequence[TrainState],
        numbers: Sequence[Numbers],
        supply: Supply,
        examples: Int[Array, "runs slots batch"] | None,
    ) -> list[TrainState]:
        """`many` for several runs. Without `examples` of their own, they share every batch."""
        shared = None if examples is None else 0
        axes = TrainState(shared, *[0] * 7), Numbers(shared, *[0] * 6), None, shared  # type: ignore[arg-type]
        state, each = (jax.tree.map(lambda *x: jnp.stack(x), *trees) for trees in (states, numbers))
        if examples is None:
            state, each = state._replace(step=states[0].step), each._replace(seed=numbers[0].seed)
        slots = jnp.asarray(supply.examples if examples is None else examples)
        one = jax.vmap(self.one, in_axes=axes, out_axes=axes[0])
        # A run that diverges keeps that status, and takes no other with it.
        state = jax.lax.fori_loop(
            0, supply.steps, lambda i, state: one(state, each, supply, slots[..., i, :]), state
        )
        state = state._replace(step=jnp.broadcast_to(state.step, len(states)))
        return [jax.tree.map(operator.itemgetter(run), state) for run in range(len(states))]

    def one(
        self, state: TrainState, numbers: Numbers, supply: Supply, examples: Int[Array, " batch"]
    ) -> TrainState:
        config, batch = self.config.optimizer, self.batch(state.step, numbers, supply, examples)
        trained = self._trained(state.params)
        grads, totals, stats = self.plan.splitting.gradient(
            lambda own, *rest: self.measure(state.params | own, *rest), trained, state.stats, batch
        )
        # A short last batch takes a short step, so that every example has the same say.
        full = min(len(examples), len(supply.labels))
        grads = optax.tree.scale(1 / full, grads)
        numbers = numbers.for_share(totals["count"] / full)
        rate = optimizer.learning_rate(config, numbers, state.step)
        shares = {name: config.layer_decay ** self.depths.get(name, 0) for name in trained}
        trained, rule = optimizer.update(
            config, numbers, rate, trained, grads, state.optimizer, shares
        )
        params = state.params | trained

        step, average = state.step + 1, state.average
        if config.ema:  # Corrected as Adam's moments are, so the initial weights leave no trace.
            share = (1 - config.ema) / -jnp.expm1(step * jnp.log1p(config.ema - 1))
            average = jax.tree.map(
                lambda old, new: (old + share * (new - old)).astype(old.dtype),
                average,
                {"params": params, **stats},
            )
        loss = jnp.abs(totals["loss"] / totals["count"])
        first_loss = jnp.where(step == 1, loss, state.first_loss)
        sound = jnp.isfinite(loss) & (loss <= _EXPLODED * jnp.maximum(first_loss, 1))
        status = jnp.where(sound, state.status, DIVERGED)
        totals = optax.tree.add(state.totals, totals)
        return TrainState(step, status, params, stats, rule, average, first_loss, totals)

    def batch(
        self, step: Array, numbers: Numbers, supply: Supply, examples: Int[Array, " batch"]
    ) -> Batch:
        examples = jax.lax.with_sharding_constraint(examples, by_example(self.plan.splitting.mesh))
        rows = jnp.maximum(examples, ~examples)
        inputs = supply.inputs if self.streamed else supply.inputs.at[rows].get(mode="clip")
        inputs = jax.lax.optimization_barrier(inputs)  # Fused with arithmetic, a gather is slow.
        targets = self.objective.targets(supply.labels.at[rows].get(mode="clip"))
        augment_keys, model_keys = example_keys(numbers.seed, step, examples)
        inputs, targets = augment(
            self.config.augment, self.normalization, augment_keys, inputs, targets, self.cropped
        )
        step_keys = jnp.broadcast_to(step_key(numbers.seed, step), examples.shape)
        return Batch(inputs, targets, examples >= 0, model_keys, step_keys)

    def measure(self, params: Tree, stats: Tree, batch: Batch) -> tuple[Totals, Tree]:
        inputs, training = batch.inputs, mode(self.model, not self.config.freeze)
        if self.plan.bfloat16:
            params, inputs = self._lowered(params, inputs)
        # In a user's module, the first axis of what is dropped need not be the batch's.
        is_ours = self.config.model.module is None
        with (
            dropout_by_example(batch.keys) if is_ours else contextlib.nullcontext(),
            jax.default_matmul_precision(None if self.plan.bfloat16 else "highest"),
        ):
            variables = {"params": params, **stats}
            keys = {"params": batch.keys[0], "step": batch.step_keys[0]}
            how = {"method": self.objective.method, **training}
            outputs, stats = self.model.apply(
                variables, inputs, **how, rngs=keys, mutable=list(stats)
            )
            measures = self.objective.measures(outputs.astype(jnp.float32), batch.targets)
        return masked_totals(measures, batch.counts), stats

    def _trained(self, params: Tree) -> Tree:
        return {"head": params["head"]} if self.config.freeze else params

    def _lowered(self, params: Tree, inputs: Array) -> tuple[Tree, Array]:
        if not isinstance(self.model, Backbone):  # Flax's layers take the widest type they meet.
            return optax.tree.cast(params, jnp.bfloat16), inputs.astype(jnp.bfloat16)
        return lowered(params), inputs
