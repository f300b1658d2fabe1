"""Convolutions. As `Dense`, they have their kernel's precision.

On a CPU they are written as products of shifted copies, whose gradients XLA computes many times
faster than its own convolutions'. Its own is kept where it wins: in float32, with no gradient.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from research.models.layers.basic import Grid, Initializer, biased, fan_in_uniform, to_f32
from research.models.layers.norms import standardized

# From this many channels on, a product for each place in the kernel spares a large copy.
_CHANNELS_FOR_PRODUCTS = 256
he_by_outputs = nn.initializers.variance_scaling(2, "fan_out", "normal")


class Conv(nn.Module):
    """Unless `padding` says otherwise, it is half the kernel on every side."""

    width: int
    size: int
    stride: int = 1
    use_bias: bool = False
    kernel_init: Initializer = fan_in_uniform
    padding: int | Literal["SAME"] | None = None
    standardize: bool = False  # Each output's weights (Qiao et al., 2019).

    @nn.compact
    def __call__(self, x: Grid) -> Grid:
        shape = self.size, self.size, x.shape[-1], self.width
        kernel = self.param("kernel", self.kernel_init, shape)
        if self.standardize:
            kernel = standardized(kernel, (0, 1, 2), 1e-8).astype(kernel.dtype)
        y = _convolve(x, kernel, self.stride, self.padding, _by_products)
        return biased(self, y) if self.use_bias else y


class Depthwise(nn.Module):
    """Each channel alone gives `multiplier` neighbouring channels."""

    size: int | tuple[int, int]
    stride: int = 1
    multiplier: int = 1
    use_bias: bool = True
    kernel_init: Initializer = fan_in_uniform

    @nn.compact
    def __call__(self, x: Grid) -> Grid:
        shape = *np.broadcast_to(self.size, 2).tolist(), 1, x.shape[-1] * self.multiplier
        kernel = self.param("kernel", self.kernel_init, shape)
        y = _convolve(jnp.repeat(x, self.multiplier, axis=-1), kernel, self.stride, None, _by_sums)
        return biased(self, y) if self.use_bias else y


class ConvStack(nn.Module):
    """Convolutions of these widths, sizes and strides, each with a norm and an activation."""

    layers: Sequence[tuple[int, int, int]]
    norm: Callable[..., nn.Module]
    activation: Callable[[Array], Array] = nn.relu
    use_bias: bool = False
    kernel_init: Initializer = fan_in_uniform

    @nn.compact
    def __call__(self, x: Grid) -> Grid:
        for number, layer in enumerate(self.layers):
            x = Conv(*layer, self.use_bias, self.kernel_init, name=f"conv{number}")(x)
            x = self.activation(self.norm(name=f"norm{number}")(x))
        return x


def _convolve(
    x: Grid,
    kernel: Array,
    stride: int,
    padding: int | str | None,
    combine: Callable[[list[Grid], Array], Grid],
) -> Grid:
    size, steps = kernel.shape[:2], (stride, stride)
    if isinstance(padding, str):
        pads = jax.lax.padtype_to_pads(x.shape[1:3], size, steps, padding)
    else:
        pads = [(side // 2 if padding is None else padding,) * 2 for side in size]

    def by_copies(x: Grid, kernel: Array) -> Grid:
        x = jnp.pad(x, [(0, 0), *pads, (0, 0)])
        ends: Any = np.subtract(x.shape, (0, size[0] - 1, size[1] - 1, 0))
        corners = ((0, i, j, 0) for i, j in np.ndindex(size))
        return combine([jax.lax.slice(x, at, ends + at, (1, *steps, 1)) for at in corners], kernel)

    by_xla = functools.partial(
        jax.lax.conv_general_dilated,
        window_strides=steps,
        padding=pads,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )
    is_quick = (
        size[0] > 1 and 1 < kernel.shape[2] < _CHANNELS_FOR_PRODUCTS and kernel.dtype == "float32"
    )
    on_cpu = jax.custom_jvp(lambda x, kernel: (by_xla if is_quick else by_copies)(x, kernel))
    on_cpu.defjvp(functools.partial(jax.jvp, by_copies))
    return jax.lax.platform_dependent(x.astype(kernel.dtype), kernel, cpu=on_cpu, default=by_xla)


def _by_products(shifted: list[Grid], kernel: Array) -> Grid:
    if kernel.shape[2] < _CHANNELS_FOR_PRODUCTS:
        shifted = [jnp.concatenate(shifted, axis=-1)]
    pairs = zip(shifted, kernel.reshape(len(shifted), -1, kernel.shape[-1]), strict=True)
    y = sum(part.reshape(-1, len(own)) @ own for part, own in pairs)
    return jnp.reshape(y, (*shifted[0].shape[:3], -1))


def _by_sums(shifted: list[Grid], kernel: Array) -> Grid:
    pairs = zip(shifted, kernel.reshape(len(shifted), -1), strict=True)
    return jnp.asarray(sum(to_f32(part) * own for part, own in pairs), kernel.dtype)
