"""Optax's Muon, with the matrices of each shape stacked, so that they share every product."""

import collections
from typing import Any

import jax
import jax.numpy as jnp
import optax

from research.models.param_utils import Tree, weight_mask

# Updates get the typical size of Adam's, so that rates and decays carry over.
_ADAM_RMS = 0.2
_STACKED_VALUES = 2**20  # A larger stack would gain little, and its products take memory.
_STACK_OF_MATRICES = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)


def muon(rate: Any, momentum: float, beta2: float) -> optax.GradientTransformation:
    """It orthogonalises hidden weights. Adam takes the rest, with the first and last layers."""
    rule = optax.contrib.muon(
        rate,
        beta=momentum,
        adam_b1=momentum,
        adam_b2=beta2,
        muon_weight_dimension_numbers=_axes,
        consistent_rms=_ADAM_RMS,
    )

    def update(grads: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        updates, state = rule.update(_stacked(grads), state, _stacked(params))
        return _unstacked(updates, like=grads), state

    return optax.GradientTransformation(lambda params: rule.init(_stacked(params)), update)


def _groups(tree: Tree) -> dict[str, list[int]]:
    """The places of the hidden weights in each stack, and of all the other leaves."""
    groups: dict[str, list[int]] = collections.defaultdict(list, others=[])
    hidden = jax.tree.leaves(weight_mask(tree, outside=("stem", "head")))
    values = collections.Counter[tuple[int, ...]]()
    for place, leaf in enumerate(jax.tree.leaves(tree)):
        stack = f"{'x'.join(map(str, leaf.shape))}_{values[leaf.shape] // _STACKED_VALUES}"
        groups[stack if hidden[place] else "others"].append(place)
        values[leaf.shape] += leaf.size * hidden[place]
    return groups


def _stacked(tree: Tree) -> Tree:
    leaves = jax.tree.leaves(tree)
    groups = {name: [leaves[place] for place in places] for name, places in _groups(tree).items()}
    others = groups.pop("others")
    stacks = {
        name: jnp.stack(group).reshape(len(group), -1, group[0].shape[-1])
        for name, group in groups.items()
    }
    return {"others": others, **stacks}


def _unstacked(stacks: Tree, like: Tree) -> Tree:
    leaves, structure = jax.tree.flatten(like)
    for name, places in _groups(like).items():
        for place, leaf in zip(places, stacks[name], strict=True):
            leaves[place] = leaf.reshape(leaves[place].shape)
    return jax.tree.unflatten(structure, leaves)


def _axes(stacks: Tree) -> Tree:
    # Optax asks again about a tree in which Adam's parameters are empty nodes.
    others = [None] * len(stacks["others"])
    return dict.fromkeys(stacks, _STACK_OF_MATRICES) | {"others": others}
