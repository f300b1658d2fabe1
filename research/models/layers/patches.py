"""From images to grids of patches, and from grids to sequences with a class token."""

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from research.base.errors import UserError
from research.models.layers.basic import small_normal


def pad_to_multiple(
    grid: Float[Array, "batch rows columns width"], multiple: tuple[int, int]
) -> Float[Array, "batch more_rows more_columns width"]:
    """Zeros below and to the right, so that no border is lost."""
    rows, columns = (-size % step for size, step in zip(grid.shape[1:3], multiple, strict=True))
    return jnp.pad(grid, ((0, 0), (0, rows), (0, columns), (0, 0)))


def cut_patches(
    images: Float[Array, "batch height width channels"], size: int
) -> Float[Array, "batch rows columns size size channels"]:
    if images.ndim != 4:
        raise UserError("it needs images, as (batch, height, width, channels)")
    if size > max(images.shape[1:3]):
        raise UserError(f"a patch of {size} x {size} is larger than the image")
    padded = pad_to_multiple(images, (size, size))
    return rearrange(padded, "b (r y) (c x) d -> b r c y x d", y=size, x=size)


class ClassTokenAndPositions(nn.Module):
    """Puts a class token before the patches, and adds a learned position to each.

    The table keeps the grid's shape, so a table for 4 x 8 patches is never taken for 8 x 4.
    """

    registers: int = 0  # Further tokens, between the class token and the patches.

    @nn.compact
    def __call__(
        self, grid: Float[Array, "batch rows columns width"]
    ) -> Float[Array, "batch tokens width"]:
        batch, width = len(grid), grid.shape[-1]
        token = self.param("class_token", small_normal, (width,))
        token = token + self.param("class_position", small_normal, (width,))
        grid = grid + self.param("positions", small_normal, grid.shape[1:])
        first = token[None]
        if self.registers:
            more = self.param("register_tokens", small_normal, (self.registers, width))
            first = jnp.concatenate([first, more])
        first = jnp.broadcast_to(first, (batch, *first.shape))
        return jnp.concatenate([first, grid.reshape(batch, -1, width)], axis=1)
