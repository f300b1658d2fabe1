"""Crops, rectangles and affine warps of one image."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

Image = Float[Array, "height width channels"]
_TRIES = 10


def shifted(key: PRNGKeyArray, image: Image, padding: int) -> Image:
    padded = jnp.pad(image, ((padding, padding), (padding, padding), (0, 0)))
    top, left = jax.random.randint(key, (2,), 0, 2 * padding + 1)
    return jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)


def random_box(
    key: PRNGKeyArray,
    size: Float[ArrayLike, "2"],
    areas: tuple[float, float],
    aspect: float = 1.0,
    stretch: float = 4 / 3,
) -> Float[Array, "4"]:
    """Left, top, right and bottom, as shares of an image of this height and width.

    Its share of the area is uniform, and its width over its height is log-uniform within a
    factor `stretch` of `aspect`. If ten draws do not fit, it is the largest box of that aspect.
    """
    height, width = jnp.asarray(size, jnp.float32)
    draws = jax.random.uniform(key, (_TRIES + 1, 2))
    area = height * width * (areas[0] + (areas[1] - areas[0]) * draws[:-1, 0])
    ratio = aspect * jnp.exp(math.log(stretch) * (2 * draws[:-1, 1] - 1))
    sides = jnp.stack([jnp.sqrt(area * ratio) / width, jnp.sqrt(area / ratio) / height], axis=1)
    fits = (sides <= 1).all(axis=1)
    largest = jnp.minimum(1, jnp.array([aspect * height / width, width / height / aspect]))
    side = jnp.where(fits.any(), sides[fits.argmax()], largest)
    corner = (1 - side) * draws[-1]
    return jnp.concatenate([corner, corner + side])


def resized_crop(image: Image, box: Float[Array, "4"]) -> Image:
    """The part in the box, enlarged bicubically to the image's own size."""
    corner, side = box[1::-1], box[:1:-1] - box[1::-1]
    shift = -corner * jnp.array(image.shape[:2]) / side
    return jax.image.scale_and_translate(image, image.shape, (0, 1), 1 / side, shift, "cubic")


def inside(box: Float[Array, "4"], height: int, width: int) -> Bool[Array, "height width 1"]:
    """The pixels whose centres are in the box."""
    y, x = ((jnp.arange(size) + 0.5) / size for size in (height, width))
    rows, columns = (box[1] <= y) & (y < box[3]), (box[0] <= x) & (x < box[2])
    return (rows[:, None] & columns)[..., None]


def warped(image: Image, matrix: Float[Array, "2 3"]) -> Image:
    """Each pixel (x, y) takes the nearest to matrix @ (x, y, 1), or black. 0 is the centre."""
    height, width = image.shape[:2]
    x, y = jnp.arange(width) + 0.5 - width / 2, jnp.arange(height)[:, None] + 0.5 - height / 2
    column, row = (
        jnp.floor(a * x + b * y + c + size / 2).astype(jnp.int32)
        for (a, b, c), size in zip(matrix, (width, height), strict=True)
    )
    within = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    pixels = image.reshape(height * width, -1).at[row * width + column].get(mode="clip")
    return jnp.where(within[..., None], pixels, 0)
