"""Dense, normalisation and activation layers, with the conventions of the reference models."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Initializer = Callable[..., Array]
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
        if self.use_bias:
            y = y + self.param("bias", nn.initializers.zeros, (self.width,)).astype(y.dtype)
        return y.reshape(*x.shape[:-1], self.width)


class LayerNorm(nn.Module):
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        centred = x - x.mean(-1, keepdims=True)
        variance = jnp.square(centred).mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + self.epsilon) * scale + bias


def gelu(x: Array) -> Array:
    """The exact GELU. JAX's default is an approximation, and its exact one uses a slow erfc."""
    return 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5)))
