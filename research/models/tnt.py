"""Transformer in Transformer.

Han et al., 2021. Each patch is a sentence of smaller words. In every block a narrow transformer
reads the words of each patch, and adds what it found to that patch's token in a ViT.
"""

import functools
from collections.abc import Iterator

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from research.base.config import option
from research.models.backbone import Features, Transformer, uneven_heads
from research.models.layers.attention import Attention
from research.models.layers.basic import Dense, Grid, fan_in_uniform, small_normal
from research.models.layers.block import drop_path_rates
from research.models.layers.norms import LayerNorm
from research.models.layers.patches import ClassTokenAndPositions, cut_patches


class Words(nn.Module):
    """Overlapping words. Each patch is padded alone, so no pixel reaches another's words."""

    size: int
    width: int

    @nn.compact
    def __call__(
        self, patches: Float[Array, "batch rows columns side side channels"]
    ) -> Float[Array, "batch rows columns words width"]:
        side, reach = patches.shape[3], 2 * self.size - 1
        x = jnp.pad(patches, [(0, 0)] * 3 + [(self.size - 1,) * 2] * 2 + [(0, 0)])
        # A convolution, as a product: its gradient is then many times faster on a CPU.
        starts = range(0, side, self.size)
        x = jnp.stack([x[..., at : at + reach, :, :] for at in starts], axis=3)
        x = jnp.stack([x[..., at : at + reach, :] for at in starts], axis=4)
        embed = Dense(self.width, kernel_init=fan_in_uniform, name="stem")
        words = embed(rearrange(x, "b r c i j y x d -> b r c (i j) (y x d)"))
        return words + self.param("positions", small_normal, words.shape[-2:])


class Sentences(nn.Module):
    """The words of each patch, as one token."""

    width: int
    use_bias: bool

    @nn.compact
    def __call__(
        self, words: Float[Array, "batch rows columns words inner"]
    ) -> Float[Array, "batch rows columns width"]:
        joined = LayerNorm(name="words_norm")(rearrange(words, "... n d -> ... (n d)"))
        return LayerNorm(name="norm")(Dense(self.width, self.use_bias, name="project")(joined))


class TNT(Transformer):
    patch_size: int = option(16, "The side of a patch, in pixels.", ge=1)
    word_size: int = option(4, "The distance between words, in pixels.", ge=1)
    width: int = option(384, "The channels of a patch's token.", ge=1)
    inner_width: int = option(24, "The channels of a word.", ge=1)
    depth: int = option(12, "How many blocks.", ge=1)
    heads: int = option(6, "Attention heads over patches.", ge=1)
    inner_heads: int = option(4, "Attention heads over words.", ge=1)

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        patches = cut_patches(images, self.patch_size)
        words = Words(self.word_size, self.inner_width, name="words")(patches)
        grid = Sentences(self.width, use_bias=True, name="sentences")(words)
        x = ClassTokenAndPositions(name="tokens")(grid)

        inner = functools.partial(Attention, self.inner_heads, qkv_bias=False)
        outer, maps = functools.partial(Attention, self.heads, qkv_bias=False), []
        for number, drop in enumerate(drop_path_rates(self.stochastic_depth, self.depth)):
            words = self.block(inner, drop, f"inner{number}")(words, train, None)
            found = Sentences(self.width, use_bias=False, name=f"join{number}")(words)
            x = x + jnp.pad(rearrange(found, "b r c d -> b (r c) d"), ((0, 0), (1, 0), (0, 0)))
            queries = 1 if number == self.depth - 1 and self.may_skip_tokens(stages) else None
            x = self.block(outer, drop, f"outer{number}")(x, train, queries)
            if stages:
                maps.append(x[:, 1:].reshape(grid.shape))
        return Features(LayerNorm(name="norm")(x[:, 0]), tuple(maps))

    @nn.nowrap
    def conflicts(self) -> Iterator[str]:
        yield from uneven_heads(self.width, self.heads)
        yield from uneven_heads(self.inner_width, self.inner_heads)

    @nn.nowrap
    def rollout_stride(self) -> int | None:
        return self.patch_size


SIZES = {
    "tnt_micro": functools.partial(
        TNT, patch_size=8, width=96, inner_width=24, depth=3, heads=3, inner_heads=1, mlp_ratio=2.0
    ),
    "tnt_small": functools.partial(TNT, width=384, heads=6, inner_width=24),
    "tnt_base": functools.partial(TNT, width=640, heads=10, inner_width=40),
}
