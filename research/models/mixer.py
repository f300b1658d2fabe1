"""MLP-Mixer and ResMLP, which mix tokens with dense layers. Both are tied to one image size.

Tolstikhin et al., 2021, have an MLP along the tokens. Touvron et al., 2021, have one dense layer,
LayerScale, and affine maps for norms.
"""

import functools
from typing import Any

import flax.linen as nn

from research.base.config import option
from research.models.backbone import Features, Transformer
from research.models.layers.basic import Grid, Initializer
from research.models.layers.block import drop_path_rates
from research.models.layers.mixing import TokenMLP
from research.models.layers.norms import NormKind, make_norm
from research.models.layers.patches import embed_patches

_EPSILON = 1e-6


class _WithoutAttention(Transformer):
    patch_size: int = option(16, "The side of a patch, in pixels.", ge=1)
    width: int = option(384, "The channels of a token.", ge=1)
    depth: int = option(12, "How many blocks.", ge=1)

    @nn.nowrap
    def mixed(
        self, images: Grid, train: bool, hidden: int | None, norm: NormKind, **style: Any
    ) -> Features:
        grid = embed_patches(images, self.patch_size, self.width)
        x, maps = grid.reshape(len(grid), -1, self.width), []
        mixer = functools.partial(TokenMLP, hidden)
        for number, drop in enumerate(drop_path_rates(self.stochastic_depth, self.depth)):
            block = self.block(mixer, drop, f"block{number}", epsilon=_EPSILON, norm=norm, **style)
            x = block(x, train, None)
            maps.append(x.reshape(grid.shape))
        return Features(make_norm(norm, _EPSILON, train, "norm")(x).mean(axis=1), tuple(maps))


class Mixer(_WithoutAttention):
    token_ratio: float = option(0.5, "The width of the MLP along the tokens, over `width`.", gt=0)

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        return self.mixed(images, train, max(1, int(self.width * self.token_ratio)), "layernorm")

    @nn.nowrap
    def head_initializer(self) -> Initializer:
        return nn.initializers.zeros


class ResMLP(_WithoutAttention):
    first_scale: float = option(1e-4, "What LayerScale starts at.", ge=0)

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        style = {"shortcut": "layerscale", "first_scale": self.first_scale}
        return self.mixed(images, train, None, "affine", **style)


_MICRO: Any = {"patch_size": 7, "width": 96, "depth": 4, "mlp_ratio": 2.0}
SIZES = {
    "mixer_micro": functools.partial(Mixer, **_MICRO),
    "mixer_small": functools.partial(Mixer, width=512, depth=8),
    "mixer_base": functools.partial(Mixer, width=768),
    "resmlp_micro": functools.partial(ResMLP, **_MICRO, first_scale=0.1),
    "resmlp_12": functools.partial(ResMLP),
}
