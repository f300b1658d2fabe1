"""Pillow's colour operations, on one image of floats from 0 to 255."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from research.data.augment.geometry import Image


def brightness(image: Image, factor: ArrayLike) -> Image:
    return _away_from(jnp.zeros(()), image, factor)


def saturation(image: Image, factor: ArrayLike) -> Image:
    return _away_from(_grey(image), image, factor)


def contrast(image: Image, factor: ArrayLike) -> Image:
    return _away_from(jnp.round(_grey(image).mean()), image, factor)


def sharpness(image: Image, factor: ArrayLike) -> Image:
    rows = image[:-2] + image[1:-1] + image[2:]
    around = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
    smooth = image.at[1:-1, 1:-1].set(jnp.round((around + 4 * image[1:-1, 1:-1]) / 13))
    return _away_from(smooth, image, factor)


def posterize(image: Image, bits: ArrayLike) -> Image:
    dropped = 8 - jnp.asarray(bits).astype(jnp.int32)
    return (image.astype(jnp.int32) >> dropped << dropped).astype(image.dtype)


def solarize(image: Image, threshold: ArrayLike) -> Image:
    return jnp.where(image < threshold, image, 255 - image)


def autocontrast(image: Image) -> Image:
    low, high = image.min(axis=(0, 1)), image.max(axis=(0, 1))
    return jnp.where(high > low, jnp.round((image - low) * 255 / jnp.maximum(high - low, 1)), image)


def equalize(image: Image) -> Image:
    def channel(values: Array) -> Array:
        counts = jnp.bincount(values.ravel(), length=256)
        step = (values.size - counts[values.max()]) // 255
        table = (step // 2 + jnp.cumsum(counts) - counts) // jnp.maximum(step, 1)
        return jnp.where(step == 0, values, jnp.minimum(table, 255)[values])

    return jax.vmap(channel, in_axes=2, out_axes=2)(image.astype(jnp.int32)).astype(image.dtype)


def _grey(image: Image) -> Image:
    if image.shape[-1] == 1:
        return image
    return jnp.round((image * jnp.array([0.299, 0.587, 0.114])).sum(axis=-1, keepdims=True))


def _away_from(plain: Array, image: Image, factor: ArrayLike) -> Image:
    return jnp.clip(jnp.round(plain + factor * (image - plain)), 0, 255)
