"""CrossViT.

Chen et al., 2021. Two ViTs read the image: a narrow one with small patches, and a wide one with
large ones. After each round of blocks, each class token visits the other stream's patches.
"""

import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from research.base.config import option
from research.models.backbone import Features, Transformer, uneven_heads
from research.models.layers.attention import Attention
from research.models.layers.basic import Dense, Grid, Tokens, gelu, small_normal
from research.models.layers.block import Block, drop_path_rates
from research.models.layers.norms import LayerNorm
from research.models.layers.patches import PatchTokens, check_images
from research.models.layers.positions import on_grid
from research.models.layers.resizing import resize_images

STREAMS, _EPSILON = ("narrow", "wide"), 1e-6


class Visit(Block):
    """A class token takes the other stream's width, is the only query there, and comes back."""

    @nn.compact
    def __call__(self, streams: tuple[Tokens, Tokens], train: bool, queries: int | None) -> Tokens:  # type: ignore[override]
        def converted(name: str, token: Tokens, like: Tokens) -> Tokens:
            layer = Dense(like.shape[-1], name=name)
            return layer(gelu(self.normed(name, token, train))).astype(like.dtype)

        own, other = streams
        x = jnp.concatenate([converted("there", own[:, :1], other), other[:, 1:]], axis=1)
        token = self.add("mixer", functools.partial(self.mixer(name="mixer"), queries=1), x, train)
        return jnp.concatenate([converted("back", token, own), own[:, 1:]], axis=1)


class MeanOfHeads(nn.Module):
    """A head on each class token is one kernel on both, and a bias each."""

    classes: int

    @nn.compact
    def __call__(self, pooled: Float[Array, "batch widths"]) -> Float[Array, "batch classes"]:
        kernel = self.param("kernel", small_normal, (pooled.shape[-1], self.classes))
        biases = self.param("bias", nn.initializers.zeros, (len(STREAMS), self.classes))
        return (pooled @ kernel + biases.sum(axis=0)) / len(STREAMS)


class CrossViT(Transformer):
    sides: tuple[int, ...] | None = option(
        (240, 224), "What each stream resizes the image to. Unset, it is left as it is.", ge=1
    )
    patch_sizes: tuple[int, ...] = option((12, 16), "Of the narrow and the wide stream.", ge=1)
    widths: tuple[int, ...] = option((192, 384), "The channels of each stream.", ge=1)
    depths: tuple[int, ...] = option((1, 4), "The blocks of each stream in a round.", ge=1)
    rounds: int = option(3, "How many times the streams meet.", ge=1)
    heads: int = option(6, "Attention heads. They must divide both widths.", ge=1)

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        check_images(images)
        views = [resize_images(images, side) for side in self.sides] if self.sides else [images] * 2
        fronts = zip(STREAMS, self.patch_sizes, self.widths, views, strict=True)
        embedded = [PatchTokens(size, width, name=name)(x) for name, size, width, x in fronts]
        streams, size, maps = [tokens for tokens, _ in embedded], embedded[1][1], []
        attention = functools.partial(Attention, self.heads)
        block = functools.partial(self.block, attention, epsilon=_EPSILON)
        drops = np.reshape(
            drop_path_rates(self.stochastic_depth, self.rounds * max(self.depths)),
            (self.rounds, -1),
        )
        for turn, own in enumerate(drops.tolist()):
            for which, name in enumerate(STREAMS):
                for number in range(self.depths[which]):
                    layer = block(own[number], f"round{turn}_{name}{number}")
                    streams[which] = layer(streams[which], train, None)
            streams = [
                block(own[-1], f"round{turn}_{name}_visit", Visit)(pair, train, None)
                for name, pair in zip(STREAMS, (streams, streams[::-1]), strict=True)
            ]
            maps.append(on_grid(streams[1], size)[1])
        norms = [LayerNorm(_EPSILON, name=f"{name}_norm") for name in STREAMS]
        pooled = [norm(x[:, 0]) for norm, x in zip(norms, streams, strict=True)]
        return Features(jnp.concatenate(pooled, axis=1), tuple(maps))

    @nn.nowrap
    def classify(self, pooled: Float[Array, "batch widths"]) -> Float[Array, "batch classes"]:
        return MeanOfHeads(self.num_classes, name="head")(pooled)

    @nn.nowrap
    def as_head(self, kernel: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
        return {"kernel": len(STREAMS) * kernel, "bias": np.stack([bias] * len(STREAMS))}

    @nn.nowrap
    def conflicts(self) -> Iterator[str]:
        for key in ("sides", "patch_sizes", "widths", "depths"):
            if len(getattr(self, key) or STREAMS) != len(STREAMS):
                yield f"model.{key} needs two values: the narrow stream's, and the wide one's."
        for width in self.widths:
            yield from uneven_heads(width, self.heads)


_MICRO: Any = {"patch_sizes": (4, 7), "widths": (48, 96), "depths": (1, 1), "rounds": 2, "heads": 3}
SIZES = {
    "crossvit_micro": functools.partial(CrossViT, **_MICRO, sides=None, mlp_ratio=2.0),
    "crossvit_tiny": functools.partial(CrossViT, widths=(96, 192), heads=3),
    "crossvit_small": functools.partial(CrossViT),
    "crossvit_base": functools.partial(CrossViT, widths=(384, 768), heads=12),
}
