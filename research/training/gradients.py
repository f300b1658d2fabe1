"""The gradient of a batch, summed over devices and over parts that are taken in turn."""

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
from research.models.calling import Tree

Totals = dict[str, Array]  # Sums over examples, with "loss" among them.
# From parameters, the model's state and a batch, to totals and the model's new state.
Measure = Callable[[Tree, Tree, Any], tuple[Totals, Tree]]


@dataclasses.dataclass(frozen=True)
class Splitting:
    """`independent` examples let each device work alone. Otherwise a part spans all devices."""

    mesh: Mesh
    parts: int
    independent: bool
    # Within a loop, a CPU takes a hundred times as long over the gradient of a convolution.
    unrolled: bool = False
    sharded: bool = False  # Whether each device holds only a part of the state.

    def placement(self, state: Tree) -> Tree:
        if not self.sharded:
            return replicated(self.mesh)
        return jax.tree.map(lambda leaf: sharded(self.mesh, leaf.shape), state)

    def gradient(
        self, measure: Measure, params: Tree, stats: Tree, batch: Any
    ) -> tuple[Tree, Totals, Tree]:
        """The gradient of the summed loss, the totals, and the model's new state."""
        if not self.independent or self.sharded or self.mesh.size == 1:
            return self._in_turn(measure, params, stats, batch)

        def on_one_device(params: Tree, share: Any) -> Any:
            return jax.lax.psum(self._in_turn(measure, params, stats, share)[:2], AXIS)

        whole, split = PartitionSpec(), PartitionSpec(AXIS)
        on_all = jax.shard_map(
            on_one_device, mesh=self.mesh, in_specs=(whole, split), out_specs=whole, check_vma=False
        )
        return *on_all(params, batch), stats

    def _in_turn(
        self, measure: Measure, params: Tree, stats: Tree, batch: Any
    ) -> tuple[Tree, Totals, Tree]:
        def loss(params: Tree, stats: Tree, part: Any) -> tuple[Array, tuple[Totals, Tree]]:
            totals, stats = measure(params, stats, part)
            return totals["loss"], (totals, stats)

        def gradient(stats: Tree, part: Any) -> tuple[Tree, tuple[Totals, Tree]]:
            grads, rest = jax.grad(loss, has_aux=True)(params, stats, part)
            if self.sharded:
                grads = jax.lax.with_sharding_constraint(grads, self.placement(grads))
            return grads, rest

        def add(carried: tuple[Tree, Tree], part: Any) -> tuple[tuple[Tree, Tree], Totals]:
            grads, (totals, stats) = gradient(carried[1], part)
            return (optax.tree.add(carried[0], grads), stats), totals

        if self.parts == 1:
            grads, (totals, stats) = gradient(stats, batch)
            return grads, totals, stats
        parts = jax.tree.map(
            lambda column: column.reshape(self.parts, -1, *column.shape[1:]), batch
        )
        if not self.independent or self.sharded:
            across = NamedSharding(self.mesh, PartitionSpec(None, AXIS))
            parts = jax.lax.with_sharding_constraint(parts, across)
        first = optax.tree.zeros_like(params), stats
        (grads, stats), totals = jax.lax.scan(add, first, parts, unroll=self.unrolled)
        return grads, jax.tree.map(functools.partial(jnp.sum, axis=0), totals), stats


def masked_totals(measures: dict[str, Array], counts: Array) -> Totals:
    totals = {name: jnp.where(counts, values, 0.0).sum() for name, values in measures.items()}
    return totals | {"count": counts.sum(dtype=jnp.float32)}
