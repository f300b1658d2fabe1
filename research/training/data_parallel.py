"""The gradient of a batch, summed over devices and accumulated over microbatches."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from research.base.devices import AXIS, replicated, sharded
from research.models.param_utils import Tree

Totals = dict[str, Array]  # Sums over examples, with "loss" among them.
# From parameters, the model's state and a batch, to totals and the model's new state.
LossFn = Callable[[Tree, Tree, Any], tuple[Totals, Tree]]


@dataclasses.dataclass(frozen=True)
class DataParallel:
    """How a batch is split among devices and into microbatches.

    If its examples are `independent`, each device accumulates its own microbatches. Otherwise, as
    with BatchNorm, each microbatch spans all devices.
    """

    mesh: Mesh
    num_microbatches: int
    independent: bool
    # Within a loop, a CPU takes a hundred times as long over the gradient of a convolution.
    unrolled: bool = False
    sharded: bool = False  # Whether each device holds only a part of the state.

    def placement(self, state: Tree) -> Tree:
        if not self.sharded:
            return replicated(self.mesh)
        return jax.tree.map(lambda leaf: sharded(self.mesh, leaf.shape), state)

    def gradient(
        self, loss_fn: LossFn, params: Tree, model_state: Tree, batch: Any
    ) -> tuple[Tree, Totals, Tree]:
        """The gradient of the summed loss, the totals, and the model's new state."""
        if not self.independent or self.sharded or self.mesh.size == 1:
            return self._accumulate_gradients(loss_fn, params, model_state, batch)

        def on_one_device(params: Tree, share: Any) -> Any:
            return jax.lax.psum(
                self._accumulate_gradients(loss_fn, params, model_state, share)[:2], AXIS
            )

        whole, split = PartitionSpec(), PartitionSpec(AXIS)
        on_all = jax.shard_map(
            on_one_device, mesh=self.mesh, in_specs=(whole, split), out_specs=whole, check_vma=False
        )
        return *on_all(params, batch), model_state

    def _accumulate_gradients(
        self, loss_fn: LossFn, params: Tree, model_state: Tree, batch: Any
    ) -> tuple[Tree, Totals, Tree]:
        def loss(params: Tree, model_state: Tree, part: Any) -> tuple[Array, tuple[Totals, Tree]]:
            totals, model_state = loss_fn(params, model_state, part)
            return totals["loss"], (totals, model_state)

        def gradient(model_state: Tree, part: Any) -> tuple[Tree, tuple[Totals, Tree]]:
            grads, rest = jax.grad(loss, has_aux=True)(params, model_state, part)
            if self.sharded:
                grads = jax.lax.with_sharding_constraint(grads, self.placement(grads))
            return grads, rest

        def add(carried: tuple[Tree, Tree], part: Any) -> tuple[tuple[Tree, Tree], Totals]:
            grads, (totals, model_state) = gradient(carried[1], part)
            return (optax.tree.add(carried[0], grads), model_state), totals

        if self.num_microbatches == 1:
            grads, (totals, model_state) = gradient(model_state, batch)
            return grads, totals, model_state
        num_microbatches = jax.tree.map(
            lambda column: column.reshape(self.num_microbatches, -1, *column.shape[1:]), batch
        )
        if not self.independent or self.sharded:
            across = NamedSharding(self.mesh, PartitionSpec(None, AXIS))
            num_microbatches = jax.lax.with_sharding_constraint(num_microbatches, across)
        first = optax.tree.zeros_like(params), model_state
        (grads, model_state), totals = jax.lax.scan(
            add, first, num_microbatches, unroll=self.unrolled
        )
        return grads, jax.tree.map(functools.partial(jnp.sum, axis=0), totals), model_state


def masked_totals(per_example: dict[str, Array], mask: Array) -> Totals:
    totals = {name: jnp.where(mask, values, 0.0).sum() for name, values in per_example.items()}
    return totals | {"count": mask.sum(dtype=jnp.float32)}
