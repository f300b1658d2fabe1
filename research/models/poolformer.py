"""PoolFormer.

Yu et al., MetaFormer is Actually What You Need for Vision, 2022. A pyramid of transformer blocks
whose tokens are mixed by nothing more than a 3 x 3 mean.
"""

import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn

from research.base.config import option
from research.models.backbone import Features, Transformer, unequal_lengths
from research.models.layers.basic import Grid
from research.models.layers.block import drop_path_rates
from research.models.layers.convolution import Conv
from research.models.layers.mixing import Pooling
from research.models.layers.norms import LayerNorm
from research.models.layers.patches import pad_to_multiple


class PoolFormer(Transformer):
    widths: tuple[int, ...] = option((64, 128, 320, 512), "The channels of each stage.", ge=1)
    depths: tuple[int, ...] = option((2, 2, 6, 2), "The blocks of each stage.", ge=1)
    first_scale: float = option(1e-5, "What LayerScale starts at.", ge=0)

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        grid = Conv(self.widths[0], 7, 4, True, padding=2, name="stem")(
            pad_to_multiple(images, (4, 4))
        )
        drops, maps = iter(drop_path_rates(self.stochastic_depth, sum(self.depths))), []
        style: Any = {"norm": "example", "shortcut": "layerscale", "first_scale": self.first_scale}
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            if stage:
                grid = Conv(width, 3, 2, use_bias=True, name=f"merge{stage}")(grid)
            x = grid.reshape(len(grid), -1, width)
            pooling = functools.partial(Pooling, (grid.shape[1], grid.shape[2]))
            for number in range(depth):
                name = f"stage{stage}_block{number}"
                x = self.block(pooling, next(drops), name, **style)(x, train, None)
            maps.append(grid := x.reshape(grid.shape))
        return Features(LayerNorm(1e-6, name="norm")(x.mean(axis=1)), tuple(maps))

    @nn.nowrap
    def conflicts(self) -> Iterator[str]:
        return unequal_lengths(widths=self.widths, depths=self.depths)


SIZES = {
    "poolformer_micro": functools.partial(
        PoolFormer, widths=(48, 96), depths=(2, 2), mlp_ratio=2.0, first_scale=0.1
    ),
    "poolformer_s12": functools.partial(PoolFormer),
}
