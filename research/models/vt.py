"""Visual Transformers on a ResNet.

Wu et al., 2021. In place of the last stage, each module pools the map into a few tokens, relates
them, and writes them back. This follows the printed equations, which have no scale, heads or norm.
"""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from research.base.config import option
from research.models.backbone import Features
from research.models.layers.attend import softmax
from research.models.layers.basic import Dense, Grid, Tokens
from research.models.resnet import ResNet

Pixels = Float[Array, "batch pixels width"]


def _linear(x: Array, name: str) -> Array:
    return Dense(x.shape[-1], use_bias=False, name=name)(x)


def _gathered(queries: Array, keys: Array, values: Array) -> Array:
    scores = jnp.einsum("bqd,bkd->bqk", queries, keys.astype(queries.dtype))
    return softmax(scores) @ values


class Tokenizer(nn.Module):
    """Each token is a mean of the pixels, weighted by a filter or by the token before it."""

    tokens: int

    @nn.compact
    def __call__(self, pixels: Pixels, earlier: Tokens | None) -> Tokens:
        if earlier is not None:
            return _gathered(_linear(earlier, "recurrent"), pixels, pixels)
        scores = Dense(self.tokens, use_bias=False, name="filter")(pixels)
        return softmax(scores.swapaxes(1, 2)) @ pixels


class TokenTransformer(nn.Module):
    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        x = x + _gathered(_linear(x, "query"), _linear(x, "key"), x)
        return x + _linear(nn.relu(_linear(x, "up")), "down")


class Projector(nn.Module):
    @nn.compact
    def __call__(self, pixels: Pixels, tokens: Tokens) -> Pixels:
        return pixels + _gathered(_linear(pixels, "query"), _linear(tokens, "key"), tokens)


class VTResNet(ResNet):
    depths: tuple[int, ...] = option((2, 2, 2), "The units of each stage of the ResNet.", ge=1)
    depth: int = option(2, "How many transformer modules follow.", ge=1)
    tokens: int = option(16, "How many tokens each has.", ge=1)

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        maps = self.trunk(images, train)
        shape, tokens = maps[-1].shape, None
        pixels = maps[-1].reshape(len(images), -1, shape[-1])
        for number in range(self.depth):
            if tokens is not None:  # After the last module, a projector would never be trained.
                pixels = Projector(name=f"projector{number - 1}")(pixels, tokens)
                maps.append(pixels.reshape(shape))
            tokens = Tokenizer(self.tokens, name=f"tokenizer{number}")(pixels, tokens)
            tokens = TokenTransformer(name=f"transformer{number}")(tokens)
        return Features(jnp.mean(jnp.asarray(tokens), axis=1), tuple(maps))


SIZES = {
    "vt_resnet_micro": functools.partial(VTResNet, width=32, depths=(1, 1), tokens=8),
    "vt_resnet18": functools.partial(VTResNet),
}
