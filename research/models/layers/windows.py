"""Attention within windows of a grid, with a relative position bias."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Bool, Float

from research.models.layers.attention import MASKED, Attention
from research.models.layers.basic import Grid
from research.models.layers.patches import pad_to_multiple
from research.models.layers.positions import Size, relative_bias

Windows = Float[Array, "batch windows places width"]
# By whether a window's places are spread evenly over the grid.
_GRIDS = {False: "b (r y) (c x) d", True: "b (y r) (x c) d"}


def partition(grid: Grid, window: Size, spread: bool = False) -> Windows:
    return rearrange(grid, f"{_GRIDS[spread]} -> b (r c) (y x) d", y=window[0], x=window[1])


def join(windows: Windows, rows: int, window: Size, spread: bool = False) -> Grid:
    pattern = f"b (r c) (y x) d -> {_GRIDS[spread]}"
    return rearrange(windows, pattern, r=rows // window[0], y=window[0])


class WindowAttention(nn.Module):
    """Along an axis that fits in one window, the window shrinks to it and nothing moves."""

    heads: int
    window: int
    arrangement: Literal["plain", "shifted", "shuffled"] = "plain"
    qkv_bias: bool = True

    @nn.compact
    def __call__(self, grid: Grid) -> Grid:
        rows, columns = grid.shape[1:3]
        window = min(rows, self.window), min(columns, self.window)
        shifted, spread = self.arrangement == "shifted", self.arrangement == "shuffled"
        shift = [self.window // 2 * (shifted and n > self.window) for n in (rows, columns)]
        bias = relative_bias(self, window, self.heads)

        # Padding comes before the roll, or the mask would not lie on the seam.
        grid = pad_to_multiple(grid, window)
        if any(shift):
            grid = jnp.roll(grid, (-shift[0], -shift[1]), axis=(1, 2))
            bias = bias + np.float32(MASKED) * _across_seam(grid.shape[1:3], window, shift)[:, None]
        attention = Attention(self.heads, self.qkv_bias, name="attention")
        grid = join(attention(partition(grid, window, spread), bias), grid.shape[1], window, spread)
        if any(shift):
            grid = jnp.roll(grid, shift, axis=(1, 2))
        return grid[:, :rows, :columns]


def _across_seam(
    size: tuple[int, ...], window: Size, shift: list[int]
) -> Bool[np.ndarray, "windows query key"]:
    """The pairs that share a window only because the roll wrapped one of them round."""
    y, x = np.indices(size)
    zones = 2 * (y >= size[0] - shift[0]) + (x >= size[1] - shift[1])
    zones = np.asarray(partition(zones[None, ..., None], window))[0]
    return zones != zones.swapaxes(1, 2)
