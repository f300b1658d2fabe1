"""The Swin Transformer.

Liu et al., 2021. Attention stays inside small windows, which shift by half their size in every
second block so that neighbours meet. Between stages the grid halves and the width doubles.
"""

import functools

import flax.linen as nn
from einops import rearrange
from jaxtyping import Array, Float

from research.base.config import option
from research.base.errors import UserError
from research.models.backbone import Features, Transformer
from research.models.layers.basic import Dense, LayerNorm, fan_in_uniform
from research.models.layers.block import ramp
from research.models.layers.patches import cut_patches, pad_to_multiple
from research.models.layers.windows import WindowAttention


class Merge(nn.Module):
    """Each 2 x 2 cell becomes one token of twice the width."""

    @nn.compact
    def __call__(
        self, grid: Float[Array, "batch rows columns width"]
    ) -> Float[Array, "batch half_rows half_columns double_width"]:
        # The paper's code takes a cell column by column.
        cells = rearrange(
            pad_to_multiple(grid, (2, 2)), "b (r y) (c x) d -> b r c (x y d)", y=2, x=2
        )
        normed = LayerNorm(name="norm")(cells)
        return Dense(2 * grid.shape[-1], use_bias=False, name="project")(normed)


class Swin(Transformer):
    patch_size: int = option(4, "The side of a patch, in pixels.", least=1)
    window: int = option(7, "The side of a window, in tokens.", least=1)
    width: int = option(96, "The channels of the first stage.", least=1)
    depths: tuple[int, ...] = option((2, 2, 6, 2), "The blocks of each stage.", least=1)
    heads: tuple[int, ...] = option((3, 6, 12, 24), "The attention heads of each stage.", least=1)

    @nn.compact
    def encode(
        self,
        images: Float[Array, "batch height width channels"],
        train: bool = False,
        stages: bool = True,
    ) -> Features:
        if len(self.depths) != len(self.heads):
            raise UserError(f"depths {self.depths} and heads {self.heads} differ in length")
        patches = cut_patches(images, self.patch_size)
        embed = Dense(self.width, kernel_init=fan_in_uniform, name="stem")
        x = LayerNorm(name="stem_norm")(embed(patches.reshape(*patches.shape[:3], -1)))

        drops, maps = iter(ramp(self.stochastic_depth, sum(self.depths))), []
        for stage, (depth, heads) in enumerate(zip(self.depths, self.heads, strict=True)):
            if stage:
                x = Merge(name=f"merge{stage}")(x)
            for number in range(depth):
                attention = functools.partial(WindowAttention, heads, self.window, number % 2 == 1)
                x = self.block(attention, next(drops), f"stage{stage}_block{number}")(
                    x, train, None
                )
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
