"""Image GPT.

Chen et al., Generative Pretraining from Pixels, 2020. Each pixel becomes the nearest colour of a
palette, and a causal transformer predicts them in reading order. Its features are a layer's mean.

Two collections are fitted and not trained: the `palette`, and the `probe`, which marks the layer
that gives the features. At first they are even greys, and the last layer.
"""

import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from research.base.config import option
from research.models.backbone import Features, Transformer, uneven_heads
from research.models.layers.attention import MASKED, Attention
from research.models.layers.basic import Dense, Grid, Tokens, small_normal
from research.models.layers.block import drop_path_rates
from research.models.layers.patches import cut_patches

_EPSILON = 1e-5
Pixels = Int[Array, "batch rows columns"]  # Places in the palette.


class CausalAttention(nn.Module):
    heads: int
    blocks: int

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        (tokens, width), normal = x.shape[1:], nn.initializers.normal
        starts: Any = {
            "qkv_init": normal(width**-0.5),
            "out_init": normal((width * self.blocks) ** -0.5),
        }
        later = jnp.triu(jnp.full((self.heads, tokens, tokens), MASKED), 1)
        return Attention(self.heads, False, False, **starts, name="attention")(x, later)


class Embedding(nn.Module):
    """A place holds the pixel before it, so that it can predict its own."""

    colours: int
    width: int

    @nn.compact
    def __call__(self, pixels: Pixels) -> Tokens:
        table = self.param("embedding", small_normal, (self.colours, self.width))
        start = self.param("start_token", small_normal, (1, self.width))
        places = self.param(
            "positions", nn.initializers.normal(0.01), (*pixels.shape[1:], self.width)
        )
        shifted = jnp.pad(pixels.reshape(len(pixels), -1)[:, :-1] + 1, ((0, 0), (1, 0)))
        return jnp.concatenate([start, table])[shifted] + places.reshape(-1, self.width)


class NextColour(nn.Module):
    colours: int

    @nn.compact
    def __call__(self, x: Tokens) -> Float[Array, "batch pixels colours"]:
        # As a `head`, it stays in float32 and out of Muon.
        return Dense(self.colours, False, nn.initializers.zeros, name="head")(x)


class IGPT(Transformer):
    colours: int = option(512, "The size of the palette.", ge=2, le=4096)
    patch_size: int = option(1, "The side of a square of pixels that is averaged to one.", ge=1)
    width: int = option(512, "The channels of a token.", ge=1)
    depth: int = option(24, "How many blocks.", ge=1)
    heads: int = option(8, "Attention heads. They must divide the width.", ge=1)

    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        pixels = self.quantize(images)
        layers, _ = self.read(pixels, train)
        pooled = _means(layers)[:, self.get_variable("probe", "layer").argmax()]
        return Features(pooled, tuple(x.reshape(*pixels.shape, -1) for x in layers[1:]))

    def layer_means(self, images: Grid) -> Float[Array, "batch layers width"]:
        """Of the embedding, and of each block's output."""
        return _means(self.read(self.quantize(images), False)[0])

    def log_likelihoods(self, images: Grid, train: bool = False) -> Float[Array, "batch pixels"]:
        """Of each pixel, given those before it."""
        pixels = self.quantize(images)
        chances = jax.nn.log_softmax(self.read(pixels, train)[1])
        own = jax.nn.one_hot(pixels.reshape(len(pixels), -1), self.colours)
        return (chances * own).sum(axis=-1)

    @nn.nowrap
    def reduced(self, images: Any) -> Grid:
        return cut_patches(images, self.patch_size).mean(axis=(3, 4))

    @nn.compact
    def quantize(self, images: Grid) -> Pixels:
        colours, shape = self.reduced(images), (self.colours, images.shape[-1])
        greys = np.broadcast_to(np.linspace(-2, 2, self.colours, dtype="float32")[:, None], shape)
        palette = self.variable("palette", "colours", jnp.asarray, greys).value
        return jnp.square(colours[..., None, :] - palette).sum(axis=-1).argmin(axis=-1)

    @nn.compact
    def read(
        self, pixels: Pixels, train: bool
    ) -> tuple[list[Tokens], Float[Array, "batch pixels colours"]]:
        """Each layer's tokens, normalised as the next takes them; and each pixel's logits."""
        self.variable("probe", "layer", jax.nn.one_hot, self.depth, self.depth + 1)
        x, layers = Embedding(self.colours, self.width, name="tokens")(pixels), []
        attention = functools.partial(CausalAttention, self.heads, self.depth)
        style: Any = {"norm": "rmsnorm", "activation": _sigmoid_gelu, "use_bias": False}
        for number, drop in enumerate(drop_path_rates(self.stochastic_depth, self.depth)):
            before, x = x, self.block(attention, drop, f"block{number}", **style)(x, train, None)
            scale = self.variables["params"][f"block{number}"]["mixer_norm"]
            layers.append(nn.RMSNorm(_EPSILON, parent=None).apply({"params": scale}, before))
        layers.append(nn.RMSNorm(_EPSILON, name="norm")(x))
        return layers, NextColour(self.colours, name="pixels")(layers[-1])  # type: ignore[return-value, arg-type]

    @nn.nowrap
    def conflicts(self) -> Iterator[str]:
        return uneven_heads(self.width, self.heads)


def _means(layers: list[Tokens]) -> Float[Array, "batch layers width"]:
    return jnp.stack([x.mean(axis=1) for x in layers], axis=1)


def _sigmoid_gelu(x: Array) -> Array:
    return x * nn.sigmoid(1.702 * x)


SIZES = {
    "igpt_micro": functools.partial(
        IGPT, colours=16, patch_size=3, width=64, depth=3, heads=4, mlp_ratio=2.0
    ),
    "igpt_small": functools.partial(IGPT),
    "igpt_medium": functools.partial(IGPT, width=1024, depth=36),
    "igpt_large": functools.partial(IGPT, width=1536, depth=48, heads=16),
}
