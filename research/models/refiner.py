"""The Refined Vision Transformer.

Zhou et al., Refiner, 2021. Blocks come in pairs. The first computes an attention map, and adds a
share of the pair before's. The second has no queries or keys: it convolves that map, and uses it.
"""

import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from research.base.config import option
from research.models.backbone import Features, Transformer, uneven_heads
from research.models.layers import attend
from research.models.layers.attend import Weights
from research.models.layers.attention import keep
from research.models.layers.attention_variants import Refine
from research.models.layers.basic import Dense, Grid, Tokens
from research.models.layers.block import Block, drop_path_rates
from research.models.layers.convolution import ConvStack
from research.models.layers.norms import LayerNorm, batch_norm
from research.models.layers.patches import ClassTokenAndPositions, check_images, embed_patches
from research.models.layers.positions import on_grid

_EPSILON, _FIRST_SCALE, _PATCHES_SHARE = 1e-6, 1e-5, 0.5
State = tuple[Tokens, Weights | None]


class SharedAttention(nn.Module):
    heads: int
    refines: bool

    @nn.compact
    def __call__(self, x: Tokens, earlier: Any, train: bool) -> tuple[Tokens, Weights]:
        """Also gives the map to pass on, which is never the refined one."""
        width, scale = x.shape[-1], (x.shape[-1] // self.heads) ** -0.5
        if self.refines:
            (v,) = attend.split(Dense(width, name="v")(x), self.heads, parts=1)
            used, passed = Refine(scale, name="refine")(earlier, train), earlier
        else:
            q, k, v = attend.split(Dense(3 * width, name="qkv")(x), self.heads)
            used = passed = attend.weigh(q, k) + (0 if earlier is None else scale * earlier)
        return Dense(width, name="out")(attend.mix(keep(self, used), v)), passed


class RefinerBlock(Block):
    """Each branch is x + 2 f(norm(x / 2))."""

    @nn.compact
    def __call__(self, state: State, train: bool, queries: int | None) -> State:  # type: ignore[override]
        x, earlier = state
        mixed, passed = self.mixer(name="mixer")(self.normed("mixer", x / 2, train), earlier, train)
        x = x + 2 * self.drop_path(mixed, train)
        scale = self.param("mlp_scale", nn.initializers.constant(_FIRST_SCALE), x.shape[-1:])
        branch = scale * self.mlp(train)(self.normed("mlp", x / 2, train))
        return x + 2 * self.drop_path(branch, train), passed


class Stem(nn.Module):
    patch_size: int
    width: int
    first_width: int

    @nn.compact
    def __call__(self, images: Grid, train: bool) -> Grid:
        first = self.first_width
        layers = [(first, 7, 2), (2 * first, 3, 1), (4 * first, 3, 1)]
        x = ConvStack(layers, functools.partial(batch_norm, train), name="convolutions")(images)
        return embed_patches(x, self.patch_size // 2, self.width, "patches")


class Heads(nn.Module):
    classes: int
    for_patches: bool

    @nn.compact
    def __call__(self, x: Tokens) -> Float[Array, "batch classes"]:
        logits = Dense(self.classes, name="token")(x[:, 0])
        if not self.for_patches:
            return logits
        return logits + _PATCHES_SHARE * Dense(self.classes, name="patches")(x[:, 1:]).max(axis=1)


class Refiner(Transformer):
    mlp_ratio: float = option(3.0, "The width of a block's MLP over the block's own.", gt=0)
    patch_size: int = option(16, "The pixels from one token to the next. It is even.", ge=2)
    width: int = option(384, "The channels of a token.", ge=1)
    depth: int = option(16, "How many blocks.", ge=2)
    heads: int = option(12, "Attention heads. They must divide the width.", ge=1)
    stem_width: int = option(32, "The channels of the first convolution.", ge=1)
    patch_head: bool = option(True, "Add half of each class's highest logit over the patches.")

    @nn.compact
    def __call__(self, images: Grid, train: bool = False) -> Float[Array, "batch classes"]:
        x, _ = self.read(images, train)
        if not self.num_classes:
            return x[:, 0]
        return Heads(self.num_classes, self.patch_head, name="head")(x)

    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        x, maps = self.read(images, train)
        return Features(x[:, 0], maps)

    @nn.compact
    def read(self, images: Grid, train: bool) -> tuple[Tokens, tuple[Grid, ...]]:
        stem = Stem(self.patch_size, self.width, self.stem_width, name="stem")
        grid = stem(check_images(images), train)
        x, weights, maps = ClassTokenAndPositions(name="tokens")(grid), None, []
        for number, drop in enumerate(drop_path_rates(self.stochastic_depth, self.depth)):
            attention = functools.partial(SharedAttention, self.heads, number % 2 == 1)
            block = self.block(attention, drop, f"block{number}", RefinerBlock, epsilon=_EPSILON)
            x, weights = block((x, weights), train, None)
            maps.append(on_grid(x, (grid.shape[1], grid.shape[2]))[1])
        return LayerNorm(_EPSILON, name="norm")(x), tuple(maps)

    @nn.nowrap
    def as_head(self, kernel: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
        silent = {"patches": super().as_head(0 * kernel, 0 * bias)} if self.patch_head else {}
        return {"token": super().as_head(kernel, bias), **silent}

    @nn.nowrap
    def conflicts(self) -> Iterator[str]:
        yield from uneven_heads(self.width, self.heads)
        if self.patch_size % 2:
            yield f"The stem halves the image, so model.patch_size={self.patch_size} must be even."


SIZES = {
    "refiner_micro": functools.partial(
        Refiner, patch_size=8, width=96, depth=4, heads=3, mlp_ratio=2.0, stem_width=4
    ),
    "refiner_small": functools.partial(Refiner),
    "refiner_medium": functools.partial(Refiner, width=420, depth=32),
    "refiner_large": functools.partial(Refiner, width=512, depth=32, heads=16),
}
