"""The steps of attention, in plain JAX."""

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from research.models.layers.basic import to_f32

Heads = Float[Array, "*batch heads tokens depth"]
Weights = Float[Array, "*batch heads queries keys"]


def split(joined: Float[Array, "*batch tokens widths"], heads: int, parts: int = 3) -> list[Heads]:
    pieces = jnp.split(joined, parts, axis=-1)
    return [rearrange(piece, "... n (h d) -> ... h n d", h=heads) for piece in pieces]


def scores(q: Heads, k: Heads, bias: Array | None = None) -> Weights:
    products = to_f32(_product("bqd,bkd->bqk", q * q.shape[-1] ** -0.5, k))
    return products if bias is None else products + bias


def weigh(q: Heads, k: Heads, bias: Array | None = None) -> Weights:
    return softmax(scores(q, k, bias))


def softmax(scores: Array, axis: int = -1) -> Array:
    return jax.nn.softmax(to_f32(scores), axis)


def mix(weights: Weights, v: Heads) -> Float[Array, "*batch queries width"]:
    mixed = _product("bqk,bkd->bqd", weights.astype(v.dtype), v)
    return rearrange(mixed, "... h n d -> ... n (h d)")


def _product(pattern: str, left: Array, right: Array) -> Array:
    """Given a transposed operand, and not a reshaped one, a CPU would widen bfloat16 first."""
    flat = jnp.einsum(pattern, *(x.reshape(-1, *x.shape[-2:]) for x in (left, right)))
    return flat.reshape(*left.shape[:-2], *flat.shape[-2:])
