"""Ways to tell tokens where they are. Leading tokens, such as the class token, have no place."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from research.models.layers.attend import Heads
from research.models.layers.basic import Tokens, small_normal
from research.models.layers.convolution import Depthwise

Size = tuple[int, int]


def posemb_sincos_2d(size: Size, width: int) -> Float[np.ndarray, "rows columns width"]:
    """The fixed table of Beyer et al., Better Plain ViT Baselines, 2022."""
    rates = 1e4 ** -np.linspace(0, 1, width // 4)
    y, x = np.indices(size)[..., None] * rates
    return np.concatenate([np.sin(x), np.cos(x), np.sin(y), np.cos(y)], -1).astype(np.float32)


def apply_rope(heads: Heads, size: Size) -> Heads:
    """Axial rotary positions (Heo et al., 2024). Channel i turns with channel i + depth / 2."""
    tokens, depth = heads.shape[-2:]
    y, x = np.indices(size).reshape(2, -1, 1) * 100 ** -(np.arange(depth // 4) / (depth // 4))
    angles = np.pad(np.hstack([x, y]), ((tokens - len(x), 0), (0, 0))).astype(np.float32)
    (a, b), cos, sin = jnp.split(heads, 2, axis=-1), np.cos(angles), np.sin(angles)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1).astype(heads.dtype)


def relative_bias(
    layer: nn.Module, size: Size, heads: int, leading: int = 0
) -> Float[Array, "heads queries keys"]:
    """From a table of the layer's own, with a value for each offset from a key to a query."""
    rows, columns = size
    table = layer.param("relative_bias", small_normal, (2 * rows - 1, 2 * columns - 1, heads))
    y, x = (np.subtract.outer(axis, axis) for axis in np.indices(size).reshape(2, -1))
    entries = (y + rows - 1) * (2 * columns - 1) + x + columns - 1
    bias = rearrange(table.reshape(-1, heads)[entries], "q k h -> h q k")
    return jnp.pad(bias, ((0, 0), (leading, 0), (leading, 0)))


class ConvolutionalPositions(nn.Module):
    """Chu et al., Conditional Positional Encodings, 2023. The padding tells where the edges are."""

    size: Size

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        leading, grid = on_grid(x, self.size)
        return in_sequence(leading, grid + Depthwise(3, name="conv")(grid))


def on_grid(x: Tokens, size: Size) -> tuple[Tokens, Float[Array, "batch rows columns width"]]:
    """The leading tokens, and the others in their places."""
    leading = x.shape[1] - size[0] * size[1]
    return x[:, :leading], x[:, leading:].reshape(len(x), *size, -1)


def in_sequence(leading: Tokens, grid: Float[Array, "batch rows columns width"]) -> Tokens:
    return jnp.concatenate([leading, grid.reshape(len(grid), -1, grid.shape[-1])], axis=1)
