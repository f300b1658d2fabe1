"""The steps of attention, in plain JAX."""

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

Heads = Float[Array, "*batch heads tokens depth"]
Weights = Float[Array, "*batch heads queries keys"]


def split(qkv: Float[Array, "*batch tokens 3*width"], heads: int) -> list[Heads]:
    parts = jnp.split(qkv, 3, axis=-1)
    return [rearrange(part, "... n (h d) -> ... h n d", h=heads) for part in parts]


def weigh(q: Heads, k: Heads, bias: Array | None = None) -> Weights:
    return softmax(jnp.einsum("...qd,...kd->...qk", q * q.shape[-1] ** -0.5, k), bias)


def softmax(scores: Array, bias: Array | None = None) -> Array:
    scores = scores.astype(jnp.promote_types(scores.dtype, jnp.float32))
    return jax.nn.softmax(scores if bias is None else scores + bias)


def mix(weights: Weights, v: Heads) -> Float[Array, "*batch queries width"]:
    mixed = jnp.einsum("...qk,...kd->...qd", weights.astype(v.dtype), v)
    return rearrange(mixed, "... h n d -> ... n (h d)")
