"""Multi-head self-attention."""

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from research.base.errors import UserError
from research.models.layers import attend, fused
from research.models.layers.basic import Dense


class Attention(nn.Module):
    """Its weights are kept in the `attention` collection, if that is mutable."""

    heads: int
    qkv_bias: bool = True

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*batch tokens width"],
        bias: Float[Array, "*last_batch_axis heads tokens tokens"] | None = None,
        queries: int | None = None,
    ) -> Float[Array, "*batch queries width"]:
        """With `queries`, only that many leading tokens get an output, and there is no bias."""
        width = x.shape[-1]
        if width % self.heads:
            raise UserError(f"a width of {width} cannot be split into {self.heads} heads")
        watched = self.is_mutable_collection("attention")
        if queries and not watched and not self.is_initializing():
            return Dense(width, name="out")(self._for_leading(x, queries))
        qkv = Dense(3 * width, self.qkv_bias, name="qkv")(x)
        kernel = None if watched or queries else fused.kernel_for(qkv, self.heads, bias)
        if kernel:
            return Dense(width, name="out")(kernel(qkv, self.heads, bias))
        q, k, v = attend.split(qkv, self.heads)
        weights = attend.weigh(q[..., :queries, :], k, bias)
        if not self.is_initializing():
            self.sow("attention", "weights", weights)
        return Dense(width, name="out")(attend.mix(weights, v))

    @nn.nowrap
    def _for_leading(self, x: Array, queries: int) -> Array:
        """A few queries go back through the keys' weights, so that no key or value is computed."""
        qkv: dict[str, Array] = self.get_variable("params", "qkv")
        to_q, to_k, to_v = rearrange(qkv["kernel"], "w (n h d) -> n w h d", n=3, h=self.heads)
        biases = qkv.get("bias", jnp.zeros(3 * x.shape[-1])).astype(to_q.dtype)
        # A key's bias adds the same to all of a query's scores.
        q_bias, _, v_bias = biases.reshape(3, self.heads, -1)
        x = x.astype(to_q.dtype)
        q = jnp.einsum("...qw,whd->...qhd", x[..., :queries, :], to_q) + q_bias
        sought = jnp.einsum("...qhd,whd->...qhw", q * q.shape[-1] ** -0.5, to_k)
        weights = attend.softmax(jnp.einsum("...qhw,...kw->...qhk", sought, x))
        found = jnp.einsum("...qhk,...kw->...qhw", weights.astype(x.dtype), x)
        mixed = jnp.einsum("...qhw,whd->...qhd", found, to_v) + v_bias
        return rearrange(mixed, "... h d -> ... (h d)")
