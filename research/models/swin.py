"""The Swin Transformer.

Liu et al., 2021. Attention stays inside small windows, which shift by half their size in every
second block so that neighbours meet. Between stages the grid halves and the width doubles.
"""

import functools
from typing import Any

import flax.linen as nn
from einops import rearrange

from research.base.config import option
from research.models.backbone import Features, HierarchicalTransformer
from research.models.layers.basic import Dense, Grid
from research.models.layers.block import drop_path_rates
from research.models.layers.norms import LayerNorm
from research.models.layers.patches import embed_patches, pad_to_multiple
from research.models.layers.windows import WindowAttention


class PatchMerging(nn.Module):
    """Each 2 x 2 cell becomes one token of twice the width."""

    @nn.compact
    def __call__(self, grid: Grid) -> Grid:
        # The paper's code takes a cell column by column.
        cells = rearrange(
            pad_to_multiple(grid, (2, 2)), "b (r y) (c x) d -> b r c (x y d)", y=2, x=2
        )
        normed = LayerNorm(name="norm")(cells)
        return Dense(2 * grid.shape[-1], use_bias=False, name="project")(normed)


class Swin(HierarchicalTransformer):
    patch_size: int = option(4, "The side of a patch, in pixels.", ge=1)

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        grid = embed_patches(images, self.patch_size, self.width)
        x = LayerNorm(name="stem_norm")(grid)
        drops, maps = iter(drop_path_rates(self.stochastic_depth, sum(self.depths))), []
        for stage, (depth, heads) in enumerate(zip(self.depths, self.heads, strict=True)):
            if stage:
                x = PatchMerging(name=f"merge{stage}")(x)
            for number in range(depth):
                arrangement: Any = "shifted" if number % 2 else "plain"
                attention = functools.partial(WindowAttention, heads, self.window, arrangement)
                block = self.block(attention, next(drops), f"stage{stage}_block{number}")
                x = block(x, train, None)
            maps.append(x)
        return Features(LayerNorm(name="norm")(x).mean(axis=(1, 2)), tuple(maps))


SIZES = {
    "swin_micro": functools.partial(
        Swin, window=4, width=48, depths=(2, 2), heads=(2, 4), mlp_ratio=2.0
    ),
    "swin_tiny": functools.partial(Swin),
    "swin_small": functools.partial(Swin, depths=(2, 2, 18, 2)),
    "swin_base": functools.partial(Swin, width=128, depths=(2, 2, 18, 2), heads=(4, 8, 16, 32)),
}
