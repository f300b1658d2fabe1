"""The Vision Transformer.

Dosovitskiy et al., An Image is Worth 16x16 Words, 2021. An image is cut into patches, which a
plain transformer reads as a sequence; a class token gathers what the head needs. GELU and
initialisation are DeiT's (Touvron et al., 2021).
"""

import functools

import flax.linen as nn
from jaxtyping import Array, Float

from research.base.config import option
from research.models.backbone import Features, Transformer
from research.models.layers.attention import Attention
from research.models.layers.basic import Dense, LayerNorm, fan_in_uniform
from research.models.layers.block import ramp
from research.models.layers.patches import ClassTokenAndPositions, cut_patches

_EPSILON = 1e-6


class ViT(Transformer):
    patch_size: int = option(16, "The side of a patch, in pixels.", least=1)
    width: int = option(768, "The channels of a token.", least=1)
    depth: int = option(12, "How many blocks.", least=1)
    heads: int = option(12, "Attention heads. They must divide the width.", least=1)

    @nn.compact
    def encode(
        self,
        images: Float[Array, "batch height width channels"],
        train: bool = False,
        stages: bool = True,
    ) -> Features:
        patches = cut_patches(images, self.patch_size)
        embed = Dense(self.width, kernel_init=fan_in_uniform, name="stem")
        grid = embed(patches.reshape(*patches.shape[:3], -1))
        x = ClassTokenAndPositions(name="tokens")(grid)

        attention, maps = functools.partial(Attention, self.heads), []
        for number, drop in enumerate(ramp(self.stochastic_depth, self.depth)):
            # The head reads only the class token, so the last block need compute no other.
            queries = None if stages or number < self.depth - 1 else 1
            x = self.block(attention, drop, f"block{number}", _EPSILON)(x, train, queries)
            if stages:
                maps.append(x[:, 1:].reshape(grid.shape))
        return Features(LayerNorm(_EPSILON, name="norm")(x[:, 0]), tuple(maps))


SIZES = {
    "vit_micro": functools.partial(ViT, patch_size=7, width=96, depth=4, heads=3, mlp_ratio=2.0),
    "vit_tiny": functools.partial(ViT, width=192, heads=3),
    "vit_small": functools.partial(ViT, width=384, heads=6),
    "vit_base": functools.partial(ViT, width=768, heads=12),
}
