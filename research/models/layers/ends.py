"""Other ends for a ViT than patches and a class token."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from research.models.layers import attend
from research.models.layers.basic import Dense, Grid, Tokens, small_normal, to_f32
from research.models.layers.block import FeedForward
from research.models.layers.convolution import ConvStack
from research.models.layers.norms import batch_norm
from research.models.layers.patches import check_images, embed_patches


class ConvolutionalStem(nn.Module):
    """Xiao et al., Early Convolutions Help Transformers See Better, 2021.

    A 3 x 3 convolution halves the image for each factor of 2 in the patch size, and patches take
    what is left. For an odd size, one convolution keeps the image's size.
    """

    patch_size: int
    width: int

    @nn.compact
    def __call__(self, images: Grid, train: bool) -> Grid:
        halvings = (self.patch_size & -self.patch_size).bit_length() - 1
        widths = [min(-(-self.width // 8) * 2**n, self.width) for n in range(max(halvings, 1))]
        layers = [(width, 3, 2 if halvings else 1) for width in widths]
        stack = ConvStack(layers, functools.partial(batch_norm, train), name="convolutions")
        x = stack(check_images(images))
        return embed_patches(x, self.patch_size >> halvings, self.width, "patches")


class AttentionPooling(nn.Module):
    """Zhai et al., Scaling Vision Transformers, 2022. A learned query, and then an MLP."""

    heads: int
    mlp_ratio: float
    norm: Callable[[str], Callable[[Array], Array]]  # From its name.

    @nn.compact
    def __call__(self, x: Tokens) -> Float[Array, "batch width"]:
        width = x.shape[-1]
        keys, values = attend.split(Dense(2 * width, name="kv")(x), self.heads, parts=2)
        query = self.param("query_token", small_normal, (self.heads, 1, width // self.heads))
        query = jnp.broadcast_to(query.astype(keys.dtype), (len(x), *query.shape))
        pooled = Dense(width, name="out")(attend.mix(attend.weigh(query, keys), values))[:, 0]
        normed = self.norm("mlp_norm")(pooled)
        return to_f32(pooled) + FeedForward(self.mlp_ratio, name="mlp")(normed, False)
