"""RegionViT.

Chen et al., 2022. Each window of local tokens has a regional token. In every block the regional
tokens attend to each other, and then each takes what it found to the attention in its window.
"""

import functools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from research.base.config import option
from research.models.backbone import Features, HierarchicalTransformer
from research.models.layers import windows
from research.models.layers.attention import MASKED, Attention
from research.models.layers.basic import Grid, gelu
from research.models.layers.block import Block, drop_path_rates
from research.models.layers.convolution import Conv, ConvStack, Depthwise
from research.models.layers.norms import LayerNorm
from research.models.layers.patches import embed_patches, pad_to_multiple
from research.models.layers.positions import relative_bias

_STRIDE, _EPSILON = 4, 1e-6
Regions = Float[Array, "batch regions regional_and_local width"]


class RegionBlock(Block):
    heads: int = 1
    window: int = 7
    size: tuple[int, ...] = (7, 7)  # Of the local grid, without its padding.

    @nn.compact
    def __call__(self, x: Regions, train: bool, queries: int | None) -> Regions:
        attention, window = self.mixer(name="mixer"), (self.window, self.window)
        regional = self.add("regional", attention, x[:, :, 0], train)
        x = jnp.concatenate([regional[:, :, None], x[:, :, 1:]], axis=2)
        bias = relative_bias(self, window, self.heads, leading=1)
        if any(side % self.window for side in self.size):
            pads = [(0, -side % self.window) for side in self.size]
            padding = np.pad(np.zeros(self.size, np.float32), pads, constant_values=MASKED)
            by_key = windows.partition(padding[None, ..., None], window)[0, ..., 0]  # type: ignore[arg-type]
            bias = bias + np.pad(by_key, ((0, 0), (1, 0)))[:, None, None]
        x = self.add("mixer", functools.partial(attention, bias=bias), x, train)
        return self.add("mlp", self.mlp(train), x, train)


class Stems(nn.Module):
    width: int
    window: int
    deep: bool

    @nn.compact
    def __call__(self, images: Grid) -> tuple[Grid, Grid]:
        x, side = pad_to_multiple(images, (_STRIDE, _STRIDE)), _STRIDE * self.window
        regional = embed_patches(pad_to_multiple(x, (side, side)), side, self.width, "regional")
        if not self.deep:
            return regional, Conv(self.width, 8, _STRIDE, True, padding=3, name="local")(x)
        layers = [(-(-self.width // share), 3, 2) for share in (4, 2)]
        x = ConvStack(layers, LayerNorm, gelu, use_bias=True, name="convolutions")(x)
        return regional, Conv(self.width, 3, use_bias=True, name="local")(x)


class Downsample(nn.Module):
    @nn.compact
    def __call__(self, grid: Grid) -> Grid:
        normed = gelu(LayerNorm(name="norm")(grid))
        return Depthwise(3, stride=2, multiplier=2, name="conv")(normed)


class RegionViT(HierarchicalTransformer):
    deep_stem: bool = option(True, "Three convolutions make the local tokens, and not one.")

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        regional, local = Stems(self.width, self.window, self.deep_stem, name="stem")(images)
        drops, maps = iter(drop_path_rates(self.stochastic_depth, sum(self.depths))), []
        window = self.window, self.window
        for stage, (depth, heads) in enumerate(zip(self.depths, self.heads, strict=True)):
            if stage:  # One layer serves both grids.
                regional, local = map(Downsample(name=f"merge{stage}"), (regional, local))
            size, padded = local.shape[1:3], pad_to_multiple(local, window)
            x = windows.partition(padded, window)
            x = jnp.concatenate([regional.reshape(*x.shape[:2], 1, -1), x], axis=2)
            attention = functools.partial(Attention, heads)
            style: Any = {"epsilon": _EPSILON, "heads": heads, "window": self.window, "size": size}
            for number in range(depth):
                name = f"stage{stage}_block{number}"
                x = self.block(attention, next(drops), name, RegionBlock, **style)(x, train, None)
            regional = x[:, :, 0].reshape(regional.shape)
            local = windows.join(x[:, :, 1:], padded.shape[1], window)[:, : size[0], : size[1]]
            maps.append(local)
        return Features(LayerNorm(_EPSILON, name="norm")(regional).mean(axis=(1, 2)), tuple(maps))


_LONG: Any = {"depths": (2, 2, 14, 2), "deep_stem": False}
SIZES = {
    "regionvit_micro": functools.partial(
        RegionViT, window=4, width=48, depths=(2, 2), heads=(2, 4), mlp_ratio=2.0
    ),
    "regionvit_tiny": functools.partial(
        RegionViT, width=64, depths=(2, 2, 8, 2), heads=(2, 4, 8, 16)
    ),
    "regionvit_small": functools.partial(RegionViT, depths=(2, 2, 8, 2)),
    "regionvit_medium": functools.partial(RegionViT, **_LONG),
    "regionvit_base": functools.partial(RegionViT, **_LONG, width=128, heads=(4, 8, 16, 32)),
}
