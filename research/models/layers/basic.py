"""The dense layer, initialisers and activations, as the reference models have them."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Initializer = Callable[..., Array]
Grid = Float[Array, "batch rows columns width"]
Tokens = Float[Array, "batch tokens width"]
small_normal = nn.initializers.normal(0.02)
# What PyTorch gives a convolution: uniform within 1 / sqrt(fan in).
fan_in_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Dense(nn.Module):
    """x W + b. The product has the kernel's precision, which is how mixed precision gets in."""

    width: int
    use_bias: bool = True
    kernel_init: Initializer = small_normal

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch width"]:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.width))
        y = x.astype(kernel.dtype).reshape(-1, x.shape[-1]) @ kernel
        return (biased(self, y) if self.use_bias else y).reshape(*x.shape[:-1], self.width)


def biased(layer: nn.Module, y: Array) -> Array:
    return (to_f32(y) + layer.param("bias", nn.initializers.zeros, y.shape[-1:])).astype(y.dtype)


def to_f32(x: Array) -> Array:
    """For arithmetic other than products. In bfloat16 a CPU rounds each step, and sums slowly."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def gelu(x: Array) -> Array:
    """The exact GELU. JAX's default is an approximation, and its exact one uses a slow erfc."""
    wide = to_f32(x)
    return (0.5 * wide * (1 + jax.lax.erf(wide * math.sqrt(0.5)))).astype(x.dtype)
