"""Three changes to the attention map."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from research.base.errors import UserError
from research.models.layers import attend
from research.models.layers.attend import Heads, Weights
from research.models.layers.attention import Attention
from research.models.layers.basic import Dense, fan_in_uniform
from research.models.layers.convolution import Depthwise
from research.models.layers.norms import batch_norm

_EXPANSION = 3
_MOST_TO_COUNT = 64  # Up to this many keys, comparing every pair is faster than sorting.


class ReAttention(Attention):
    """Zhou et al., DeepViT, 2021. The heads' maps are mixed, so that deep blocks' stay distinct.

    There is no second softmax: a row may be negative, and need not sum to 1.
    """

    train: bool = False

    @nn.nowrap
    def weigh(self, q: Heads, k: Heads, bias: Array | None) -> Weights:
        maps = jnp.moveaxis(attend.weigh(q, k, bias), -3, -1)
        mixed = Dense(self.heads, kernel_init=fan_in_uniform, name="across_heads")(maps)
        return jnp.moveaxis(batch_norm(self.train, "map_norm")(mixed), -1, -3)


class NearestAttention(Attention):
    """Wang et al., KVT, 2022. A query attends to its best keys alone: by default, half of them."""

    neighbors: int | None = None

    @nn.nowrap
    def weigh(self, q: Heads, k: Heads, bias: Array | None) -> Weights:
        tokens = k.shape[-2]
        if (count := self.neighbors or -(-tokens // 2)) > tokens:
            raise UserError(f"model.neighbors={count} is more than the {tokens} tokens")
        scores = attend.scores(q, k, bias)
        return jax.nn.softmax(scores, where=_among_best(jax.lax.stop_gradient(scores), count))


def _among_best(scores: Array, count: int) -> Array:
    """True for exactly `count` of each row. Of equal scores, the earlier is the better."""
    places = jnp.arange(scores.shape[-1])

    def is_ahead(score: Array, place: Array, other: Array, other_place: Array) -> Array:
        return (score > other) | ((score == other) & (place < other_place))

    if len(places) <= _MOST_TO_COUNT:
        ahead = is_ahead(scores[..., None], places[:, None], scores[..., None, :], places)
        return ahead.sum(axis=-2) < count
    last, last_place = (best[..., -1:] for best in jax.lax.top_k(scores, count))
    return ~is_ahead(last, last_place, scores, places)


class Refine(nn.Module):
    """Zhou et al., Refiner, 2021. The maps are an image of queries by keys, a channel a head."""

    scale: float

    @nn.compact
    def __call__(self, weights: Weights, train: bool) -> Weights:
        maps, heads = jnp.moveaxis(weights, 1, -1), weights.shape[1]
        x = Dense(_EXPANSION * heads, False, fan_in_uniform, name="expand")(maps)
        x = nn.relu6(batch_norm(train, "expand_norm")(x))
        x = nn.relu6(batch_norm(train, "conv_norm")(Depthwise(3, use_bias=False, name="conv")(x)))
        x = batch_norm(train, "reduce_norm")(Dense(heads, False, fan_in_uniform, name="reduce")(x))
        return jnp.moveaxis(self.scale * batch_norm(train, "norm")(maps + x), -1, 1)


class RefinedAttention(Attention):
    """Each block refines its own map. The paper's models share theirs: see `refiner.py`."""

    train: bool = False

    @nn.nowrap
    def weigh(self, q: Heads, k: Heads, bias: Array | None) -> Weights:
        return Refine(q.shape[-1] ** -0.5, name="refine")(attend.weigh(q, k, bias), self.train)
