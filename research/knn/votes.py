"""From neighbours to class probabilities."""

import math
import numbers
from collections.abc import Iterator
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from research.base.devices import host_device
from research.base.errors import UserError, check_choice

Vote = Literal["majority", "weighted", "softmax"]
VOTES: tuple[Vote, ...] = get_args(Vote)
TEMPERATURE = 0.07


def check_vote(vote: object, temperature: object) -> None:
    check_choice("vote", vote, VOTES)
    if not isinstance(temperature, numbers.Real) or not 0 < float(temperature) < math.inf:
        raise UserError(f"temperature must be a positive number, not {temperature!r}.")


@jax.jit(static_argnames=("num_classes", "vote"))
def class_probabilities(
    distances: Float[ArrayLike, "queries neighbors"],
    labels: Int[ArrayLike, "queries neighbors"],
    num_classes: int,
    vote: Vote = "majority",
    temperature: ArrayLike = TEMPERATURE,
    k: ArrayLike | None = None,
) -> Float[Array, "queries classes"]:
    """Each class's share of the votes of the first `k` neighbours, given nearest first.

    Args:
        distances: Of shape (queries, neighbors), in ascending order along each row.
        labels: The neighbours' class numbers, of the same shape.
        num_classes: The number of classes.
        vote: A vote weighs 1 ("majority"), 1 / distance ("weighted"), or
            exp((1 - distance) / temperature) ("softmax").
        temperature: Used by the softmax vote.
        k: How many of the neighbours vote. By default all. It may be a traced value.

    Returns:
        Probabilities of shape (queries, num_classes). A tie goes to the class with the nearest
        member, whose share is raised by one unit in the last place so that `argmax` agrees.
    """
    check_choice("vote", vote, VOTES)
    distances, labels = jnp.asarray(distances), jnp.asarray(labels)
    distances = distances.astype(jnp.result_type(distances, jnp.float32))
    count = labels.shape[1] if k is None else k

    def one_query(distances: Array, labels: Array) -> Array:
        voting = jnp.arange(len(labels)) < count
        weights = jnp.where(voting, _weights(distances, vote, temperature), 0)
        shares = jnp.zeros(num_classes, weights.dtype).at[labels].add(weights) / weights.sum()
        top = shares.max()
        # Totals that differ only by the rounding of their sums, like 1/2 and 1/3 + 1/6, are equal.
        tied = shares >= top * (1 - count * jnp.finfo(top.dtype).eps)
        winner = labels[jnp.argmax(tied[labels])]
        nudge = jnp.spacing(jax.lax.stop_gradient(top))
        return shares.at[winner].set(jnp.where(tied.sum() > 1, top + nudge, top))

    return jax.vmap(one_query)(distances, labels)


def _weights(distances: Float[Array, " neighbors"], vote: Vote, temperature: ArrayLike) -> Array:
    """Weights relative to the nearest neighbour's, so that none overflows."""
    if vote == "weighted":  # Neighbours at distance 0 share all the weight.
        return jnp.where(distances == 0, 1, distances[0] / jnp.where(distances == 0, 1, distances))
    if vote == "softmax":
        return jnp.exp((distances[0] - distances) / temperature)
    return jnp.ones_like(distances)


def vote_shares(
    distances: np.ndarray,
    labels: np.ndarray,
    num_classes: int,
    vote: Vote,
    temperature: float,
    k: int | None = None,
) -> Iterator[Float[np.ndarray, "batch classes"]]:
    """`class_probabilities` in batches, in float64 on the CPU so that all backends decide alike."""
    slots = min(1 << (len(labels) - 1).bit_length(), 1024)  # Few shapes, so few compilations.
    for start in range(0, len(labels), slots):
        part = np.minimum(np.arange(start, start + slots), len(labels) - 1)
        with jax.enable_x64(True), jax.default_device(host_device()):
            shares = class_probabilities(
                distances[part], labels[part], num_classes, vote, float(temperature), k
            )
        yield np.asarray(shares)[: len(labels) - start]


def predict_classes(
    distances: np.ndarray,
    labels: np.ndarray,
    num_classes: int,
    vote: Vote,
    temperature: float,
    k: int | None = None,
) -> tuple[Int[np.ndarray, " queries"], Float[np.ndarray, " queries"]]:
    """The winning classes and their probabilities."""
    batches = vote_shares(distances, labels, num_classes, vote, temperature, k)
    winners, shares = zip(*((b.argmax(axis=1), b.max(axis=1)) for b in batches), strict=True)
    return np.concatenate(winners), np.concatenate(shares)
