"""Multi-head self-attention."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from research.models.layers import attend, fused, positions
from research.models.layers.attend import Heads, Weights
from research.models.layers.basic import Dense, Initializer, small_normal

MASKED = -1e9  # Unlike minus infinity, it leaves a row with no key finite.


class Attention(nn.Module):
    """Its weights are kept in the `attention` collection, if that is mutable."""

    heads: int
    qkv_bias: bool = True
    out_bias: bool = True
    position: Literal["relative", "rotary"] | None = None
    grid: positions.Size = (0, 0)  # Of the last tokens, for `position`.
    inner: int | None = None  # The channels of all heads together. Unset, those of a token.
    qkv_init: Initializer = small_normal
    out_init: Initializer = small_normal

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*batch tokens width"],
        bias: Float[Array, "*last_batch_axis heads tokens tokens"] | None = None,
        queries: int | None = None,
    ) -> Float[Array, "*batch queries width"]:
        """With `queries`, only so many leading tokens get an output."""
        tokens, width = x.shape[-2:]
        watched = self.is_mutable_collection("attention")
        out = Dense(width, self.out_bias, self.out_init, name="out")
        # The two fast paths do not call `weigh`, so they step aside for any change to it.
        is_plain = type(self) is Attention and Attention.weigh is _PLAIN_WEIGH and not watched
        is_plain = is_plain and bias is None and self.position is None
        if queries and is_plain and not self.is_initializing():
            return out(self._for_leading(x, queries))
        qkv = Dense(3 * (self.inner or width), self.qkv_bias, self.qkv_init, name="qkv")(x)
        if self.position == "relative":
            leading = tokens - self.grid[0] * self.grid[1]
            bias = positions.relative_bias(self, self.grid, self.heads, leading)
        if is_plain and not queries and fused.supports_flash(qkv, self.heads):
            return out(fused.by_cudnn(qkv, self.heads))
        q, k, v = attend.split(qkv, self.heads)
        if self.position == "rotary":
            q, k = positions.apply_rope(q, self.grid), positions.apply_rope(k, self.grid)
        if is_plain:
            weights = self.weigh(q[..., :queries, :], k, None)
        else:  # One query's weights may depend on the other queries.
            weights = self.weigh(q, k, bias)[..., :queries, :]
        return out(attend.mix(keep(self, weights), v))

    @nn.nowrap
    def weigh(self, q: Heads, k: Heads, bias: Array | None) -> Weights:
        """What the variants in `maps.py` change."""
        return attend.weigh(q, k, bias)

    @nn.nowrap
    def _for_leading(self, x: Array, queries: int) -> Array:
        """A few queries go back through the keys' weights, so that no key or value is computed."""
        qkv: dict[str, Array] = self.get_variable("params", "qkv")
        to_q, to_k, to_v = rearrange(qkv["kernel"], "w (n h d) -> n w h d", n=3, h=self.heads)
        biases = qkv.get("bias", jnp.zeros(qkv["kernel"].shape[1])).astype(to_q.dtype)
        # A key's bias adds the same to all of a query's scores.
        q_bias, _, v_bias = biases.reshape(3, self.heads, -1)
        x = x.astype(to_q.dtype)
        q = jnp.einsum("...qw,whd->...qhd", x[..., :queries, :], to_q) + q_bias
        sought = jnp.einsum("...qhd,whd->...qhw", q * q.shape[-1] ** -0.5, to_k)
        weights = attend.softmax(jnp.einsum("...qhw,...kw->...qhk", sought, x))
        found = jnp.einsum("...qhk,...kw->...qhw", weights.astype(x.dtype), x)
        mixed = jnp.einsum("...qhw,whd->...qhd", found, to_v) + v_bias
        return rearrange(mixed, "... h d -> ... (h d)")


_PLAIN_WEIGH = Attention.weigh


def keep(layer: nn.Module, weights: Weights) -> Weights:
    if not layer.is_initializing():
        layer.sow("attention", "weights", weights)
    return weights
