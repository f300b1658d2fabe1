"""From images to grids of patches, and from grids to sequences with a class token."""

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from research.base.errors import UserError
from research.models.layers.basic import Dense, Grid, Tokens, fan_in_uniform, small_normal
from research.models.layers.positions import Size, in_sequence


def check_images(images: Array) -> Grid:
    if images.ndim != 4:
        raise UserError("it needs images, as (batch, height, width, channels)")
    return images


def pad_to_multiple(grid: Grid, multiple: tuple[int, int]) -> Grid:
    """Zeros below and to the right, so that no border is lost."""
    sizes = check_images(grid).shape[1:3]
    rows, columns = (-size % step for size, step in zip(sizes, multiple, strict=True))
    return jnp.pad(grid, ((0, 0), (0, rows), (0, columns), (0, 0)))


def cut_patches(images: Grid, size: int) -> Float[Array, "batch rows columns size size channels"]:
    if size > max(check_images(images).shape[1:3]):
        raise UserError(f"a patch of {size} x {size} is larger than the image")
    padded = pad_to_multiple(images, (size, size))
    return rearrange(padded, "b (r y) (c x) d -> b r c y x d", y=size, x=size)


def embed_patches(images: Grid, size: int, width: int, name: str = "stem") -> Grid:
    """With a dense layer of this name, in the module that calls it."""
    patches = cut_patches(images, size)
    return Dense(width, True, fan_in_uniform, name=name)(patches.reshape(*patches.shape[:3], -1))


class ClassTokenAndPositions(nn.Module):
    """Puts a class token before the patches, and adds a learned position to each.

    The table keeps the grid's shape, so a table for 4 x 8 patches is never taken for 8 x 4.
    """

    registers: int = 0  # Further tokens, between the class token and the patches.
    with_token: bool = True
    with_positions: bool = True

    @nn.compact
    def __call__(self, grid: Grid) -> Tokens:
        width = grid.shape[-1]
        first = jnp.zeros((0, width))
        if self.with_token:
            first = self.param("class_token", small_normal, (width,))[None]
        if self.with_token and self.with_positions:
            first = first + self.param("class_position", small_normal, (width,))
        if self.with_positions:
            grid = grid + self.param("positions", small_normal, grid.shape[1:])
        if self.registers:
            more = self.param("register_tokens", small_normal, (self.registers, width))
            first = jnp.concatenate([first, more])
        return in_sequence(jnp.broadcast_to(first, (len(grid), *first.shape)), grid)


class PatchTokens(nn.Module):
    """The front of a plain ViT, for a model that has several. It also gives the grid's size."""

    patch_size: int
    width: int

    @nn.compact
    def __call__(self, images: Grid) -> tuple[Tokens, Size]:
        grid = embed_patches(images, self.patch_size, self.width)
        return ClassTokenAndPositions(name="tokens")(grid), (grid.shape[1], grid.shape[2])
