"""The Vision Transformer.

Dosovitskiy et al., An Image is Worth 16x16 Words, 2021. An image is cut into patches, which a
plain transformer reads as a sequence; a class token gathers what the head needs. GELU and
initialisation are DeiT's (Touvron et al., 2021).
"""

import functools
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from research.base.config import option
from research.base.errors import UserError
from research.models.backbone import Features, Transformer
from research.models.layers.attention import Attention
from research.models.layers.basic import Dense, LayerNorm, fan_in_uniform
from research.models.layers.block import ramp
from research.models.layers.patches import ClassTokenAndPositions, cut_patches

# How many leading tokens each read-out needs of the last block, if not all.
_TOKENS_READ = {"token": 1, "two_tokens": 2}


class ViT(Transformer):
    patch_size: int = option(16, "The side of a patch, in pixels.", least=1)
    width: int = option(768, "The channels of a token.", least=1)
    depth: int = option(12, "How many blocks.", least=1)
    heads: int = option(12, "Attention heads. They must divide the width.", least=1)
    qkv_bias: bool = option(True, "Whether queries, keys and values have a bias.")
    epsilon: float = option(1e-6, "Added to the variance in each norm.", above=0)
    shortcut: Literal["plain", "layerscale"] = option(
        "plain", "`plain`, or `layerscale`: a learned scale on each channel of a branch."
    )
    registers: int = option(0, "Further learned tokens beside the class token.", least=0)
    readout: Literal["token", "mean", "token_and_mean", "two_tokens"] = option(
        "token",
        "What the head reads: the class `token`, the patches' `mean`, `token_and_mean`, or "
        "`two_tokens` (the class token and the first register, as in a distilled DeiT).",
    )

    @nn.compact
    def encode(
        self,
        images: Float[Array, "batch height width channels"],
        train: bool = False,
        stages: bool = True,
    ) -> Features:
        if self.readout == "two_tokens" and not self.registers:
            raise UserError("readout=two_tokens needs a register")
        patches = cut_patches(images, self.patch_size)
        embed = Dense(self.width, kernel_init=fan_in_uniform, name="stem")
        grid = embed(patches.reshape(*patches.shape[:3], -1))
        x = ClassTokenAndPositions(self.registers, name="tokens")(grid)

        attention, maps = functools.partial(Attention, self.heads, self.qkv_bias), []
        style = {"epsilon": self.epsilon, "layer_scale": self.shortcut == "layerscale"}
        for number, drop in enumerate(ramp(self.stochastic_depth, self.depth)):
            # The last block need compute no token but those that the head reads.
            queries = None if stages or number < self.depth - 1 else _TOKENS_READ.get(self.readout)
            x = self.block(attention, drop, f"block{number}", **style)(x, train, queries)
            if stages:
                maps.append(x[:, 1 + self.registers :].reshape(grid.shape))
        return Features(self._read_out(x), tuple(maps))

    @nn.nowrap
    def _read_out(self, x: Float[Array, "batch tokens width"]) -> Float[Array, "batch features"]:
        norm, patches = LayerNorm(self.epsilon, name="norm"), x[:, 1 + self.registers :]
        if self.readout == "mean":
            return norm(patches.mean(axis=1))
        if self.readout == "token_and_mean":
            return jnp.concatenate([norm(x[:, 0]), norm(patches).mean(axis=1)], axis=1)
        return norm(x[:, : _TOKENS_READ[self.readout]]).reshape(len(x), -1)


SIZES = {
    "vit_micro": functools.partial(ViT, patch_size=7, width=96, depth=4, heads=3, mlp_ratio=2.0),
    "vit_tiny": functools.partial(ViT, width=192, heads=3),
    "vit_small": functools.partial(ViT, width=384, heads=6),
    "vit_base": functools.partial(ViT, width=768, heads=12),
}
