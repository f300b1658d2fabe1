"""One parameter update: the schedule, penalties, the Optax optimizer and L1's proximal step."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from research.models.param_utils import Tree, weight_mask
from research.training.config import OptimizerConfig
from research.training.muon import muon

_EPSILON = 1e-8


class Hyperparams(NamedTuple):
    """Traced arguments of the step, so that runs which differ only in them share one program."""

    seed: Any
    steps: Any
    warmup_steps: Any
    learning_rate: Any
    weight_decay: Any
    l2: Any  # Over the number of examples, as is l1.
    l1: Any

    @classmethod
    def of(cls, config: OptimizerConfig, seed: int, steps: int, examples: int, unit: float) -> Self:
        # Targets divided by `unit` scale the loss and L2 by its square, but L1 only by itself.
        penalties = config.l2 / examples, config.l1 / examples / unit
        rates = round(config.warmup * steps), config.learning_rate, config.weight_decay
        return cls(np.uint32(seed), np.int32(steps), *map(np.float32, (*rates, *penalties)))

    def for_partial_batch(self, share: Array) -> Self:
        """Scales the penalties and the weight decay by the `share` of the batch that is filled."""
        return self._replace(
            l2=self.l2 * share, l1=self.l1 * share, weight_decay=self.weight_decay * share
        )


def learning_rate(config: OptimizerConfig, hyperparams: Hyperparams, step: ArrayLike) -> Array:
    """The rate of update number `step`, counted from 0. It is never 0, even at either end."""
    rising = (step + 1) / jnp.maximum(hyperparams.warmup_steps, 1)
    share = (step - hyperparams.warmup_steps) / jnp.maximum(
        hyperparams.steps - hyperparams.warmup_steps, 1
    )
    shapes = {"cosine": (1 + jnp.cos(jnp.pi * share)) / 2, "linear": 1 - share, "constant": 1}
    after = shapes[config.schedule]
    return hyperparams.learning_rate * jnp.where(step < hyperparams.warmup_steps, rising, after)


def initial_state(config: OptimizerConfig, params: Tree) -> Tree:
    return make_optimizer(config, 0.0, 0.0).init(params)


def update(
    config: OptimizerConfig,
    hyperparams: Hyperparams,
    rate: Array,
    params: Tree,
    grads: Tree,
    state: Tree,
    lr_scales: Mapping[str, float] = {},
) -> tuple[Tree, Tree]:
    """Returns the new parameters and optimizer state.

    `lr_scales` multiplies the learning rate of top-level modules, by their names.
    """
    weights = weight_mask(params)
    grads = jax.tree.map(lambda g, p, w: g + hyperparams.l2 * p if w else g, grads, params, weights)
    updates, state = make_optimizer(config, rate, hyperparams.weight_decay).update(
        grads, state, params
    )

    def by_module(tree: Tree) -> Tree:
        return tree | {
            name: optax.tree.scale(share, tree[name]) for name, share in lr_scales.items()
        }

    params = optax.apply_updates(params, by_module(updates))
    if config.l1:
        reach = by_module(_step_sizes(config, rate, state, params))
        params = jax.tree.map(
            lambda p, size, w: soft_threshold(p, hyperparams.l1 * size) if w else p,
            params,
            reach,
            weights,
        )
    return params, state


def soft_threshold(weights: Array, amount: Array) -> Array:
    """The proximal step of the L1 norm: towards zero, and no further."""
    return weights - jnp.clip(weights, -amount, amount)


def make_optimizer(config: OptimizerConfig, rate: Any, decay: Any) -> optax.GradientTransformation:
    clip = optax.identity() if config.clip is None else optax.clip_by_global_norm(config.clip)
    if config.name == "sgd":
        coupled = optax.add_decayed_weights(decay, weight_mask)
        return optax.chain(clip, coupled, optax.sgd(rate, config.momentum))
    if config.name == "adamw":
        rule = optax.adam(rate, config.momentum, config.beta2, _EPSILON)
    else:
        rule = muon(rate, config.momentum, config.beta2)
    return optax.chain(clip, rule, optax.add_decayed_weights(-rate * decay, weight_mask))


def _step_sizes(config: OptimizerConfig, rate: Array, state: Tree, params: Tree) -> Tree:
    """How far a steady gradient of 1 moves each parameter in a step.

    Shrinking by this much times the penalty makes the resting points those of the objective.
    """
    if config.name == "sgd":
        return jax.tree.map(lambda _: rate / (1 - config.momentum), params)
    adam = optax.tree.get(state, "ScaleByAdamState")
    squares = optax.tree.bias_correction(adam.nu, config.beta2, adam.count)
    return jax.tree.map(lambda square: rate / (jnp.sqrt(square) + _EPSILON), squares)
