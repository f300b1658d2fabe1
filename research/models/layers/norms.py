"""Normalisation layers. All give float32, whatever they are given."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from research.models.layers.basic import to_f32

# `example` is over all of an example's tokens and channels, and `affine` has no statistics.
NormKind = Literal["layernorm", "rmsnorm", "batchnorm", "example", "affine"]


def make_norm(kind: NormKind, epsilon: float, train: bool, name: str) -> nn.Module:
    if kind == "batchnorm":
        return batch_norm(train, name, epsilon=epsilon)
    if kind == "rmsnorm":
        return nn.RMSNorm(epsilon, name=name)
    if kind == "example":
        return GroupNorm(epsilon, name=name)
    return Affine(name=name) if kind == "affine" else LayerNorm(epsilon, name=name)


def batch_norm(train: bool, name: str, scale: float = 1.0, epsilon: float = 1e-5) -> nn.BatchNorm:
    """With PyTorch's momentum. Flax's own is ten times as slow to follow the weights."""
    start = nn.initializers.constant(scale)
    return nn.BatchNorm(
        not train, -1, 0.9, epsilon, scale_init=start, use_fast_variance=False, name=name
    )


class Affine(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return _scaled(self, x)


class LayerNorm(nn.Module):
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return _scaled(self, standardized(x, (-1,), self.epsilon))


class GroupNorm(nn.Module):
    epsilon: float = 1e-5
    groups: int = 1
    first_scale: float = 1.0

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *places width"]
    ) -> Float[Array, "batch *places width"]:
        grouped = x.reshape(len(x), -1, self.groups, x.shape[-1] // self.groups)
        normed = standardized(grouped, (1, 3), self.epsilon)
        return _scaled(self, normed.reshape(x.shape), self.first_scale)


def standardized(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    x = to_f32(x)
    centred = x - x.mean(axes, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(axes, keepdims=True) + epsilon)


def _scaled(layer: nn.Module, x: Array, first_scale: float = 1.0) -> Array:
    scale = layer.param("scale", nn.initializers.constant(first_scale), x.shape[-1:])
    return x * scale + layer.param("bias", nn.initializers.zeros, x.shape[-1:])
