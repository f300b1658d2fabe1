"""Dense, convolution, normalisation and activation layers, as the reference models have them."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Initializer = Callable[..., Array]
small_normal = nn.initializers.normal(0.02)
# What PyTorch gives a convolution: uniform within 1 / sqrt(fan in).
fan_in_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
# From this many input channels on, a CPU multiplies matrices faster than it convolves.
_CHANNELS_FOR_PRODUCTS = 256
_he_by_outputs = nn.initializers.variance_scaling(2, "fan_out", "normal")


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


class Conv(nn.Module):
    """With no bias, and padded alike on all sides. As `Dense`, it has its kernel's precision."""

    width: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch rows columns channels"]
    ) -> Float[Array, "batch new_rows new_columns width"]:
        shape = self.size, self.size, x.shape[-1], self.width
        kernel = self.param("kernel", _he_by_outputs, shape)
        x = x.astype(kernel.dtype)
        if self.size > 1 and x.shape[-1] < _CHANNELS_FOR_PRODUCTS:
            return self._convolved(x, kernel)
        return jax.lax.platform_dependent(x, kernel, cpu=self._by_products, default=self._convolved)

    @nn.nowrap
    def _convolved(self, x: Array, kernel: Array) -> Array:
        steps, padding = (self.stride,) * 2, [(self.size // 2,) * 2] * 2
        return jax.lax.conv_general_dilated(
            x, kernel, steps, padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    @nn.nowrap
    def _by_products(self, x: Array, kernel: Array) -> Array:
        """A matrix product for each place in the kernel."""
        (rows, columns), step = x.shape[1:3], self.stride
        x = jnp.pad(x, ((0, 0), *[(self.size // 2,) * 2] * 2, (0, 0)))
        places = list(np.ndindex(self.size, self.size))
        parts = [x[:, i : i + rows : step, j : j + columns : step] for i, j in places]
        rows_of = (part.reshape(-1, part.shape[-1]) for part in parts)
        y = sum(part @ kernel[place] for part, place in zip(rows_of, places, strict=True))
        return jnp.reshape(y, (*parts[0].shape[:3], -1))


def batch_norm(train: bool, name: str, scale: float = 1.0) -> nn.BatchNorm:
    """With PyTorch's momentum. Flax's own is ten times as slow to follow the weights."""
    start = nn.initializers.constant(scale)
    return nn.BatchNorm(
        not train, momentum=0.9, scale_init=start, use_fast_variance=False, name=name
    )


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
