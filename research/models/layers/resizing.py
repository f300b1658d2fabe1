"""Bicubic resizing as PyTorch does it: of position tables, window biases and images."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from research.models.layers.basic import Grid

Table = Float[np.ndarray, "rows columns width"]


def resize_table(name: str, table: Table, shape: tuple[int, ...], antialias: bool) -> Table:
    """Bicubically, as timm does it with `antialias` and transformers does without.

    A smaller window is not interpolated: it keeps the biases of the offsets that it still has.
    """
    for axis, new in enumerate(shape[:2]):
        old = table.shape[axis]
        if new < old and name.endswith("relative_bias"):
            table = table.take(np.arange(new) + (old - new) // 2, axis)
        elif new != old:
            moved = np.tensordot(_weights(old, new, antialias), table, (1, axis))
            table = np.moveaxis(moved, 0, axis)
    return np.ascontiguousarray(table, np.float32)


def resize_images(images: Grid, side: int) -> Grid:
    """Without antialiasing, so each new pixel is made of four old ones along each axis."""
    for axis in (axis for axis in (1, 2) if images.shape[axis] != side):
        weights = _weights(images.shape[axis], side, antialias=False).astype(np.float32)
        sources = np.argsort(weights == 0, axis=1)[:, :4]
        shares = np.take_along_axis(weights, sources, axis=1).reshape(side, -1, *[1] * (3 - axis))
        images = (jnp.take(images, sources, axis) * shares).sum(axis + 1)
    return images


def _weights(old: int, new: int, antialias: bool) -> Float[np.ndarray, "new old"]:
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    if antialias:  # A kernel as wide as the step, cut off at the edges.
        weights = _cubic((np.arange(old) - centres) / max(old / new, 1), -0.5)
        return weights / weights.sum(axis=1, keepdims=True)
    places = np.arange(-2, old + 2)  # A sharper kernel, with the edges repeated.
    return _cubic(places - centres, -0.75) @ np.eye(old)[places.clip(0, old - 1)]


def _cubic(offsets: np.ndarray, a: float) -> np.ndarray:
    """The convolution kernel of Keys, 1981."""
    x = np.minimum(np.abs(offsets), 2)
    return np.where(x <= 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x - 1) * (x - 2) ** 2)
