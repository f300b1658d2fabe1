"""The Vision Transformer, with its design choices as keys.

Dosovitskiy et al., An Image is Worth 16x16 Words, 2021. An image is cut into patches, which a
plain transformer reads as a sequence; a class token gathers what the head needs. GELU and
initialisation are DeiT's (Touvron et al., 2021). DeepViT and KVT differ from it only in `mixer`.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from research.base.config import option
from research.models.backbone import Features, Transformer, uneven_heads
from research.models.layers import attention_variants, mixing, positions
from research.models.layers.attention import Attention
from research.models.layers.basic import Grid, Tokens
from research.models.layers.block import CIRCULANT_BLOCKS, Shortcut, drop_path_rates
from research.models.layers.ends import AttentionPooling, ConvolutionalStem
from research.models.layers.norms import make_norm
from research.models.layers.patches import ClassTokenAndPositions, embed_patches

# How many leading tokens each read-out needs of the last block, if not all.
_TOKENS_READ = {"token": 1, "two_tokens": 2}
_WITHOUT_SCORES, _IN_SCORES = ("pooling", "mlp"), ("relative", "rotary")


class ViT(Transformer):
    patch_size: int = option(16, "The side of a patch, in pixels.", ge=1)
    width: int = option(768, "The channels of a token.", ge=1)
    depth: int = option(12, "How many blocks.", ge=1)
    heads: int = option(12, "Attention heads. They must divide the width.", ge=1)
    stem: Literal["patches", "convolutions"] = option("patches", "patches or convolutions.")
    mixer: Literal["attention", "reattention", "knn", "refiner", "pooling", "mlp"] = option(
        "attention", "What mixes tokens: attention, reattention, knn, refiner, pooling or mlp."
    )
    neighbors: int | None = option(None, "The keys that knn keeps. Unset, half.", ge=1)
    position: Literal["none", "learned", "sincos", "relative", "convolutional", "rotary"] = option(
        "learned", "none, learned, sincos, relative, convolutional or rotary."
    )
    norm: Literal["layernorm", "rmsnorm", "batchnorm"] = option(
        "layernorm", "layernorm, rmsnorm or batchnorm."
    )
    norm_place: Literal["pre", "post"] = option("pre", "pre (each branch) or post (each sum).")
    shortcut: Shortcut = option("plain", "plain, layerscale, rezero or augmented.")
    readout: Literal["token", "mean", "attention", "token_and_mean", "two_tokens"] = option(
        "token",
        "What the head reads: the class `token`, the patches' `mean`, `attention` over them, "
        "`token_and_mean`, or `two_tokens` (with the first register, as in a distilled DeiT).",
    )
    qkv_bias: bool = option(True, "Whether queries, keys and values have a bias.")
    epsilon: float = option(1e-6, "Added to the variance in each norm.", gt=0)
    registers: int = option(0, "Further learned tokens beside the class token.", ge=0)
    unread_token: bool = option(False, "Keep a class token that the read-out does not read.")

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        grid = self.embed(images, train)
        size = grid.shape[1], grid.shape[2]
        if self.position == "sincos":
            grid = grid + positions.posemb_sincos_2d(size, self.width)
        with_token = "token" in self.readout or self.unread_token
        learned = self.position == "learned"
        x = ClassTokenAndPositions(self.registers, with_token, learned, name="tokens")(grid)

        mixer, found = self._mixer(size, train), []
        style: Any = {"epsilon": self.epsilon, "norm": self.norm, "shortcut": self.shortcut}
        for number, drop in enumerate(drop_path_rates(self.stochastic_depth, self.depth)):
            block = self.block(
                mixer, drop, f"block{number}", post_norm=self.norm_place == "post", **style
            )
            skips = number == self.depth - 1 and self.may_skip_tokens(stages)
            queries = self._last_queries() if skips else None
            x = block(x, train, queries)
            if self.position == "convolutional" and not number:
                x = positions.ConvolutionalPositions(size, name="positions")(x)
            if stages:
                found.append(positions.on_grid(x, size)[1])
        return Features(self._read_out(x, with_token + self.registers, train), tuple(found))

    @nn.nowrap
    def embed(self, images: Grid, train: bool) -> Grid:
        if self.stem == "convolutions":
            return ConvolutionalStem(self.patch_size, self.width, name="stem")(images, train)
        return embed_patches(images, self.patch_size, self.width)

    @nn.nowrap
    def _mixer(self, size: positions.Size, train: bool) -> Callable[..., nn.Module]:
        position = self.position if self.position in _IN_SCORES else None
        usual: Any = {"heads": self.heads, "qkv_bias": self.qkv_bias}
        usual |= {"position": position, "grid": size}
        mixers: dict[str, Callable[..., nn.Module]] = {
            "attention": functools.partial(Attention, **usual),
            "reattention": functools.partial(attention_variants.ReAttention, **usual, train=train),
            "knn": functools.partial(
                attention_variants.NearestAttention, **usual, neighbors=self.neighbors
            ),
            "refiner": functools.partial(attention_variants.RefinedAttention, **usual, train=train),
            "pooling": functools.partial(mixing.Pooling, size),
            "mlp": functools.partial(mixing.TokenMLP, -(-self.width // 2)),
        }
        return mixers[self.mixer]

    @nn.nowrap
    def _last_queries(self) -> int | None:
        """The last block computes only the tokens that are read, unless others bear on them."""
        plain = self.mixer == "attention" and self.norm != "batchnorm"
        placed_later = self.position == "convolutional" and self.depth == 1
        if plain and self.position not in _IN_SCORES and not placed_later:
            return _TOKENS_READ.get(self.readout)
        return None

    @nn.nowrap
    def _read_out(self, x: Tokens, leading: int, train: bool) -> Float[Array, "batch features"]:
        def named(name: str) -> Callable[[Array], Array]:
            unnormed = self.shortcut == "rezero"
            return jnp.asarray if unnormed else make_norm(self.norm, self.epsilon, train, name)

        norm = named("norm") if self.norm_place == "pre" else jnp.asarray
        if self.readout == "mean":
            return norm(x[:, leading:].mean(axis=1))
        if self.readout == "attention":
            pool = AttentionPooling(self.heads, self.mlp_ratio, named, name="pool")
            return pool(norm(x[:, leading:]))
        if self.readout == "token_and_mean":
            x = norm(x)
            return jnp.concatenate([x[:, 0], x[:, leading:].mean(axis=1)], axis=1)
        return norm(x[:, : _TOKENS_READ[self.readout]]).reshape(len(x), -1)

    @nn.nowrap
    def conflicts(self) -> Iterator[str]:
        if "heads" not in self.unused_keys():
            yield from uneven_heads(self.width, self.heads)
        head_dim = self.width // self.heads
        position, shortcut = f"model.position={self.position}", f"model.shortcut={self.shortcut}"
        if self.position in _IN_SCORES and self.mixer in _WITHOUT_SCORES:
            yield f"{position} acts on attention's scores, and model.mixer={self.mixer} has none."
        if self.position == "sincos" and self.width % 4:
            yield f"{position} needs a width that is a multiple of 4, not {self.width}."
        if self.position == "rotary" and head_dim % 4:
            yield f"{position} needs a head dimension that is divisible by 4, not {head_dim}."
        among_patches = self.position in ("convolutional", "relative")
        if among_patches and self.depth == 1 and self.readout in _TOKENS_READ:
            yield f"{position} acts on patches alone, so the class token needs a second block."
        if self.shortcut == "rezero" and (self.norm, self.norm_place) != ("layernorm", "pre"):
            yield f"{shortcut} has no norms. Leave model.norm and model.norm_place unset."
        if self.shortcut == "augmented" and self.norm_place == "post":
            yield f"{shortcut} takes a branch's normalised input, so it needs model.norm_place=pre."
        if self.shortcut == "augmented" and self.width % CIRCULANT_BLOCKS:
            yield f"{shortcut} needs a width that is a multiple of 4, not {self.width}."
        if self.readout == "two_tokens" and not self.registers:
            yield "model.readout=two_tokens needs a register. Set model.registers=1."

    @nn.nowrap
    def unused_keys(self) -> dict[str, str]:
        keys = [] if self.mixer == "knn" else ["neighbors"]
        if self.mixer in _WITHOUT_SCORES:
            keys += ["qkv_bias"] if self.readout == "attention" else ["qkv_bias", "heads"]
        idle = dict.fromkeys(keys, f"under model.mixer={self.mixer}")
        if self.shortcut == "rezero":
            idle["epsilon"] = "under model.shortcut=rezero"
        if "token" in self.readout:
            idle["unread_token"] = f"under model.readout={self.readout}"
        return idle

    @nn.nowrap
    def rollout_stride(self) -> int | None:
        return (
            self.patch_size
            if "token" in self.readout and self.mixer in ("attention", "knn")
            else None
        )


_MICRO: Any = {"patch_size": 7, "width": 96, "depth": 4, "heads": 3, "mlp_ratio": 2.0}
_DEEP: Any = {"mixer": "reattention", "width": 384, "mlp_ratio": 3.0}
SIZES = {
    "vit_micro": functools.partial(ViT, **_MICRO),
    "vit_tiny": functools.partial(ViT, width=192, heads=3),
    "vit_small": functools.partial(ViT, width=384, heads=6),
    "vit_base": functools.partial(ViT, width=768, heads=12),
    "deepvit_micro": functools.partial(ViT, **_MICRO, mixer="reattention"),
    **{f"deepvit_{depth}": functools.partial(ViT, **_DEEP, depth=depth) for depth in (16, 24, 32)},
    "kvt_micro": functools.partial(ViT, **_MICRO, mixer="knn"),
    "kvt_tiny": functools.partial(ViT, width=192, heads=3, mixer="knn", neighbors=100),
    "kvt_small": functools.partial(ViT, width=384, heads=6, mixer="knn", neighbors=100),
}
