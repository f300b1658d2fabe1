"""Attention within windows of a grid, with a relative position bias and an optional shift."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Bool, Float, Int

from research.models.layers.attention import Attention
from research.models.layers.basic import small_normal
from research.models.layers.patches import pad_to_multiple

_MASKED = -1e9
_PARTITION = "b (r y) (c x) d -> b (r c) (y x) d"
_JOIN = "b (r c) (y x) d -> b (r y) (c x) d"


class WindowAttention(nn.Module):
    """Along an axis that fits in one window, the window shrinks to it and nothing shifts."""

    heads: int
    window: int
    shifted: bool

    @nn.compact
    def __call__(
        self, grid: Float[Array, "batch rows columns width"]
    ) -> Float[Array, "batch rows columns width"]:
        rows, columns = grid.shape[1:3]
        y, x = min(rows, self.window), min(columns, self.window)
        shift = [self.window // 2 * (self.shifted and n > self.window) for n in (rows, columns)]
        table = self.param("relative_bias", small_normal, (2 * y - 1, 2 * x - 1, self.heads))
        bias = rearrange(table.reshape(-1, self.heads)[_relative_offsets(y, x)], "q k h -> h q k")

        # Padding comes before the roll, or the mask would not lie on the seam.
        grid = pad_to_multiple(grid, (y, x))
        if any(shift):
            grid = jnp.roll(grid, (-shift[0], -shift[1]), axis=(1, 2))
            bias = (
                bias + np.float32(_MASKED) * _across_seam(grid.shape[1:3], (y, x), shift)[:, None]
            )
        windows = Attention(self.heads, name="attention")(
            rearrange(grid, _PARTITION, y=y, x=x), bias
        )
        grid = rearrange(windows, _JOIN, r=grid.shape[1] // y, y=y)
        if any(shift):
            grid = jnp.roll(grid, shift, axis=(1, 2))
        return grid[:, :rows, :columns]


def _relative_offsets(rows: int, columns: int) -> Int[np.ndarray, "query key"]:
    """The flattened bias table's row for each pair of places in a window."""
    y, x = (np.subtract.outer(axis, axis) for axis in np.indices((rows, columns)).reshape(2, -1))
    return (y + rows - 1) * (2 * columns - 1) + x + columns - 1


def _across_seam(
    size: tuple[int, ...], window: tuple[int, int], shift: list[int]
) -> Bool[np.ndarray, "windows query key"]:
    """The pairs that share a window only because the roll wrapped one of them round."""
    y, x = np.indices(size)
    zones = 2 * (y >= size[0] - shift[0]) + (x >= size[1] - shift[1])
    zones = rearrange(zones[None, ..., None], _PARTITION, y=window[0], x=window[1])[0]
    return zones != zones.swapaxes(1, 2)
