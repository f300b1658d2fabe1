"""Mixing tokens without attention."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from research.models.layers.basic import Dense, Grid, Tokens, gelu
from research.models.layers.positions import Size, in_sequence, on_grid


class Pooling(nn.Module):
    """Yu et al., MetaFormer, 2022. The mean of a token's 3 x 3 neighbours, less the token.

    A leading token has no neighbours, so it takes the mean of the whole grid.
    """

    grid: Size

    def __call__(self, x: Tokens) -> Tokens:
        leading, grid = on_grid(x, self.grid)
        everything = grid.mean(axis=(1, 2))[:, None]
        return in_sequence(everything - leading, _local_means(grid) - grid)


def _local_means(grid: Grid) -> Grid:
    """The padding does not count."""
    rows, columns = grid.shape[1:3]
    x = jnp.pad(grid, ((0, 0), (1, 1), (1, 1), (0, 0)))
    x = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    counts = np.outer(*(np.convolve(np.ones(n), np.ones(3))[1:-1] for n in (rows, columns)))
    return (x[:, :, :-2] + x[:, :, 1:-1] + x[:, :, 2:]) * (1 / counts[..., None]).astype("float32")


class TokenMLP(nn.Module):
    """Along the tokens, alike for every channel. With no hidden layer it is one dense layer."""

    hidden: int | None

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        y = x.swapaxes(1, 2)
        if self.hidden:
            y = gelu(Dense(self.hidden, name="up")(y))
        return Dense(x.shape[1], name="down")(y).swapaxes(1, 2)
