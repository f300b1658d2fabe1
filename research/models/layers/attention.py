"""Multi-head self-attention."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from research.base.errors import UserError
from research.models.layers import fused
from research.models.layers.basic import Dense


class Attention(nn.Module):
    """Its weights are kept in the `attention` collection, if that is mutable."""

    heads: int
    qkv_bias: bool = True

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*batch tokens width"],
        bias: Float[Array, "*#batch heads tokens tokens"] | None = None,
        queries: int | None = None,
    ) -> Float[Array, "*batch queries width"]:
        """With `queries`, only that many leading tokens get an output."""
        width = x.shape[-1]
        if width % self.heads:
            raise UserError(f"a width of {width} cannot be split into {self.heads} heads")
        qkv = Dense(3 * width, self.qkv_bias, name="qkv")(x)
        parts = jnp.split(qkv, 3, axis=-1)
        q, k, v = (rearrange(part, "... n (h d) -> ... n h d", h=self.heads) for part in parts)
        watched = self.is_mutable_collection("attention")
        if bias is None and not watched and fused.applies(q[..., :queries, :, :], k):
            return Dense(width, name="out")(fused.attend(q, k, v).reshape(x.shape))
        q, k, v = (part.swapaxes(-2, -3) for part in (q, k, v))
        q = q[..., :queries, :] * (width // self.heads) ** -0.5
        scores = jnp.einsum("...qd,...kd->...qk", q, k)
        scores = scores.astype(jnp.promote_types(scores.dtype, jnp.float32))
        weights = jax.nn.softmax(scores if bias is None else scores + bias)
        if not self.is_initializing():
            self.sow("attention", "weights", weights)
        mixed = jnp.einsum("...qk,...kd->...qd", weights.astype(v.dtype), v)
        return Dense(width, name="out")(rearrange(mixed, "... h n d -> ... n (h d)"))
