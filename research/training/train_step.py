"""The training step: augment a batch, take the gradient of the loss, and update the parameters."""

import contextlib
import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from research.base.devices import by_example
from research.data.augment.pipeline import augment
from research.data.loader import Batches
from research.data.normalization import Normalization
from research.data.sampler import example_keys, initial_key, step_key
from research.models.backbone import Backbone
from research.models.param_utils import Tree, dropout_by_example, mode, to_bf16
from research.training import optimizer
from research.training.config import TrainConfig
from research.training.data_parallel import Totals, masked_totals
from research.training.objective import Objective
from research.training.optimizer import Hyperparams
from research.training.plan import Plan
from research.training.trainer import DIVERGED, RUNNING

# A loss can explode without ever overflowing. This many times the first loss counts as divergence.
_EXPLODED = 1e8


class TrainState(NamedTuple):
    """All that changes during training. Checkpoints store it by these field names."""

    step: Array
    status: Array  # RUNNING or DIVERGED.
    params: Tree
    model_state: Tree  # The model's other collections, such as `batch_stats`.
    opt_state: Tree
    ema_variables: Tree  # Empty unless `optimizer.ema` is set.
    first_loss: Array
    totals: Totals  # Sums of the training metrics since they were last logged.


class Batch(NamedTuple):
    """Augmented examples. Every field has the batch axis first, so any split of it is a batch."""

    inputs: Float[Array, "batch ..."]
    targets: Float[Array, "batch targets"]
    mask: Bool[Array, " batch"]  # False for the padding of an epoch's last batch.
    keys: PRNGKeyArray  # One for each example, for dropout.
    step_keys: PRNGKeyArray  # All equal, for what a model draws once for the whole batch.


@dataclasses.dataclass(frozen=True)
class TrainStep:
    """The settings that are fixed when the step is compiled. Its methods are pure functions."""

    config: TrainConfig
    model: nn.Module
    input_shape: tuple[int, ...]  # Of one example.
    normalization: Normalization
    objective: Objective
    plan: Plan
    streamed: bool = False  # Whether the data loader gives one batch, and not the whole split.
    cropped: bool = False  # Whether it has already made the random resized crops.
    # For layer-wise learning rate decay: how many layers lie between each module and the head.
    layer_depths: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def initial_state(self, seed: Array, given: Tree = None) -> TrainState:
        """Initialises the variables from `seed`, except for the collections that are `given`."""
        inputs = jnp.zeros((1, *self.input_shape))
        outputs, variables = self.model.init_with_output(
            initial_key(seed), inputs, **mode(self.model, False)
        )
        targets = self.objective.targets(jnp.zeros(1, jnp.int32))
        totals = masked_totals(
            self.objective.loss_and_metrics(outputs, targets), jnp.zeros(1, bool)
        )
        variables = {**variables, **(given or {})}
        params = variables["params"]
        return TrainState(
            step=jnp.int32(0),
            status=jnp.int32(RUNNING),
            params=params,
            model_state={name: tree for name, tree in variables.items() if name != "params"},
            opt_state=optimizer.initial_state(self.config.optimizer, self._trainable(params)),
            ema_variables=variables if self.config.optimizer.ema else {},
            first_loss=jnp.float32(0),
            totals=optax.tree.zeros_like(totals),
        )

    def train_step(
        self,
        state: TrainState,
        hyperparams: Hyperparams,
        batches: Batches,
        indices: Int[Array, " batch"],
    ) -> TrainState:
        """Takes one optimizer step on the examples at `indices`, a row of `Sampler.batches`."""
        config = self.config.optimizer
        batch = self.make_batch(state.step, hyperparams, batches, indices)
        trainable = self._trainable(state.params)

        def loss_fn(trainable: Tree, model_state: Tree, microbatch: Batch) -> tuple[Totals, Tree]:
            return self.loss_fn(state.params | trainable, model_state, microbatch)

        grads, totals, model_state = self.plan.parallel.gradient(
            loss_fn, trainable, state.model_state, batch
        )
        # A partial batch takes a smaller step, so that every example has the same weight.
        full_size = min(len(indices), len(batches.labels))
        grads = optax.tree.scale(1 / full_size, grads)
        hyperparams = hyperparams.for_partial_batch(totals["count"] / full_size)

        rate = optimizer.learning_rate(config, hyperparams, state.step)
        lr_scales = {
            name: config.layer_decay ** self.layer_depths.get(name, 0) for name in trainable
        }
        trainable, opt_state = optimizer.update(
            config, hyperparams, rate, trainable, grads, state.opt_state, lr_scales
        )
        step, params = state.step + 1, state.params | trainable
        ema_variables = self._update_ema(
            state.ema_variables, {"params": params, **model_state}, step
        )

        loss = jnp.abs(totals["loss"] / totals["count"])
        first_loss = jnp.where(step == 1, loss, state.first_loss)
        is_stable = jnp.isfinite(loss) & (loss <= _EXPLODED * jnp.maximum(first_loss, 1))
        return TrainState(
            step=step,
            status=jnp.where(is_stable, state.status, DIVERGED),
            params=params,
            model_state=model_state,
            opt_state=opt_state,
            ema_variables=ema_variables,
            first_loss=first_loss,
            totals=optax.tree.add(state.totals, totals),
        )

    def make_batch(
        self, step: Array, hyperparams: Hyperparams, batches: Batches, indices: Int[Array, " batch"]
    ) -> Batch:
        """Gathers, augments and normalises the examples at `indices`, on the device."""
        indices = jax.lax.with_sharding_constraint(indices, by_example(self.plan.parallel.mesh))
        rows = jnp.maximum(indices, ~indices)
        inputs = batches.inputs if self.streamed else batches.inputs.at[rows].get(mode="clip")
        inputs = jax.lax.optimization_barrier(inputs)  # Fused with arithmetic, a gather is slow.
        targets = self.objective.targets(batches.labels.at[rows].get(mode="clip"))
        augment_keys, model_keys = example_keys(hyperparams.seed, step, indices)
        inputs, targets = augment(
            self.config.augment, self.normalization, augment_keys, inputs, targets, self.cropped
        )
        step_keys = jnp.broadcast_to(step_key(hyperparams.seed, step), indices.shape)
        return Batch(inputs, targets, indices >= 0, model_keys, step_keys)

    def loss_fn(self, params: Tree, model_state: Tree, batch: Batch) -> tuple[Totals, Tree]:
        """Returns the sums of the loss and the metrics over `batch`, and the new model state."""
        inputs = batch.inputs
        if self.plan.bfloat16:
            params, inputs = self._to_bf16(params, inputs)
        # In a user's module, the first axis of what is dropped need not be the batch axis.
        is_built_in = self.config.model.module is None
        with (
            dropout_by_example(batch.keys) if is_built_in else contextlib.nullcontext(),
            jax.default_matmul_precision(None if self.plan.bfloat16 else "highest"),
        ):
            outputs, model_state = self.model.apply(
                {"params": params, **model_state},
                inputs,
                method=self.objective.method,
                rngs={"params": batch.keys[0], "step": batch.step_keys[0]},
                mutable=list(model_state),
                **mode(self.model, not self.config.freeze),
            )
            metrics = self.objective.loss_and_metrics(outputs.astype(jnp.float32), batch.targets)
        return masked_totals(metrics, batch.mask), model_state

    def train_steps(
        self, state: TrainState, hyperparams: Hyperparams, batches: Batches
    ) -> TrainState:
        """Takes `batches.steps` steps in one dispatch, or fewer if training diverges.

        The count is traced, so one program serves any grouping of the steps, bit for bit.
        """
        if self.plan.parallel.unrolled:  # The loader then gives one step at a time.
            return self.train_step(state, hyperparams, batches, batches.indices[0])
        first = state.step

        def take_next(state: TrainState) -> TrainState:
            return self.train_step(state, hyperparams, batches, batches.indices[state.step - first])

        return jax.lax.while_loop(
            lambda state: (state.step < first + batches.steps) & (state.status == RUNNING),
            take_next,
            state,
        )

    def vmapped_train_steps(
        self,
        states: Sequence[TrainState],
        hyperparams: Sequence[Hyperparams],
        batches: Batches,
        indices: Int[Array, "runs slots batch"] | None,
    ) -> list[TrainState]:
        """`train_steps` for several runs. Without their own `indices`, they share every batch."""
        state, stacked = (jax.tree.map(_stack, *trees) for trees in (states, hyperparams))
        state_axes: Any = TrainState._make(0 for _ in state)
        hyperparam_axes: Any = Hyperparams._make(0 for _ in stacked)
        if indices is None:  # With one step and one seed, each batch is augmented only once.
            state, state_axes = state._replace(step=states[0].step), state_axes._replace(step=None)
            stacked = stacked._replace(seed=hyperparams[0].seed)
            hyperparam_axes = hyperparam_axes._replace(seed=None)
        slots = jnp.asarray(batches.indices if indices is None else indices)
        in_axes = state_axes, hyperparam_axes, None, None if indices is None else 0
        step = jax.vmap(self.train_step, in_axes=in_axes, out_axes=state_axes)
        # A run that diverges keeps that status, and does not affect the others.
        state = jax.lax.fori_loop(
            0,
            batches.steps,
            lambda i, state: step(state, stacked, batches, slots[..., i, :]),
            state,
        )
        state = state._replace(step=jnp.broadcast_to(state.step, len(states)))
        return [jax.tree.map(operator.itemgetter(run), state) for run in range(len(states))]

    def _update_ema(self, average: Tree, variables: Tree, step: Array) -> Tree:
        """It is bias-corrected as Adam's moments are, so the initial weights leave no trace."""
        if not (decay := self.config.optimizer.ema):
            return average
        weight = (1 - decay) / -jnp.expm1(step * jnp.log1p(decay - 1))
        return jax.tree.map(
            lambda old, new: (old + weight * (new - old)).astype(old.dtype), average, variables
        )

    def _trainable(self, params: Tree) -> Tree:
        return {"head": params["head"]} if self.config.freeze else params

    def _to_bf16(self, params: Tree, inputs: Array) -> tuple[Tree, Array]:
        if not isinstance(
            self.model, Backbone
        ):  # Flax's layers compute in their widest input type.
            return optax.tree.cast(params, jnp.bfloat16), inputs.astype(jnp.bfloat16)
        return to_bf16(params), inputs


def _stack(*arrays: Array) -> Array:
    return jnp.stack(arrays)
