"""The Shuffle Transformer.

Huang et al., 2021. Swin's pyramid, but every second block's windows are spread over the whole
grid instead of shifted, and a depthwise convolution links neighbouring windows.
"""

import functools
from typing import Any

import flax.linen as nn
from einops import rearrange

from research.models.backbone import Features, HierarchicalTransformer
from research.models.layers.basic import Dense, Grid, small_normal
from research.models.layers.block import Block, drop_path_rates
from research.models.layers.convolution import ConvStack, Depthwise
from research.models.layers.norms import batch_norm
from research.models.layers.patches import check_images, pad_to_multiple
from research.models.layers.windows import WindowAttention

_STEM_WIDTH = 32


class ShuffleBlock(Block):
    reach: int = 7

    @nn.compact
    def __call__(self, x: Grid, train: bool, queries: int | None) -> Grid:
        x = self.add("mixer", self.mixer(name="mixer"), x, train)
        link = Depthwise(self.reach, kernel_init=small_normal, name="link")
        x = x + link(self.normed("link", x, train))  # It is never dropped.
        return self.add("mlp", self.mlp(train), x, train)


class Stem(nn.Module):
    width: int

    @nn.compact
    def __call__(self, images: Grid, train: bool) -> Grid:
        layers = [(min(_STEM_WIDTH, self.width // 2 or 1), 3, 2), (self.width, 3, 2)]
        norm = functools.partial(batch_norm, train)
        x = ConvStack(layers, norm, nn.relu6, True, small_normal, name="convolutions")(images)
        return Dense(self.width, name="project")(x)


class PatchMerging(nn.Module):
    @nn.compact
    def __call__(self, grid: Grid, train: bool) -> Grid:
        normed = pad_to_multiple(batch_norm(train, "norm")(grid), (2, 2))
        cells = rearrange(normed, "b (r y) (c x) d -> b r c (y x d)", y=2, x=2)
        return Dense(2 * grid.shape[-1], use_bias=False, name="project")(cells)


class Shuffle(HierarchicalTransformer):
    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        x, maps = Stem(self.width, name="stem")(check_images(images), train), []
        # A kernel needs a centre, so an even window gets the odd size below it.
        style: Any = {"norm": "batchnorm", "activation": nn.relu6, "reach": (self.window - 1) | 1}
        drops = drop_path_rates(self.stochastic_depth, len(self.depths))
        for stage, (depth, heads) in enumerate(zip(self.depths, self.heads, strict=True)):
            if stage:
                x = PatchMerging(name=f"merge{stage}")(x, train)
            for number in range(depth):
                arrangement: Any = "shuffled" if number % 2 else "plain"
                attention = functools.partial(
                    WindowAttention, heads, self.window, arrangement, False
                )
                name = f"stage{stage}_block{number}"
                x = self.block(attention, drops[stage], name, ShuffleBlock, **style)(x, train, None)
            maps.append(x)
        return Features(x.mean(axis=(1, 2)), tuple(maps))


SIZES = {
    "shuffle_micro": functools.partial(
        Shuffle, window=4, width=48, depths=(2, 2), heads=(2, 4), mlp_ratio=2.0
    ),
    "shuffle_tiny": functools.partial(Shuffle),
    "shuffle_small": functools.partial(Shuffle, depths=(2, 2, 18, 2)),
    "shuffle_base": functools.partial(
        Shuffle, width=128, depths=(2, 2, 18, 2), heads=(4, 8, 16, 32)
    ),
}
