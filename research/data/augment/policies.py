"""RandAugment (Cubuk et al., 2020) and TrivialAugment (Müller and Hutter, 2021).

Both draw from the same fourteen operations. The ranges are torchvision's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from research.data.augment import colour
from research.data.augment.geometry import Image, warped

OPERATIONS = (
    *("identity", "shear_x", "shear_y", "translate_x", "translate_y", "rotate"),
    *("brightness", "saturation", "contrast", "sharpness"),
    *("posterize", "solarize", "autocontrast", "equalize"),
)
_WARPS = 6
_LEVELS = 30


class Reach(NamedTuple):
    """What the operations do at full strength."""

    shear: float
    translation: float  # As a share of the side.
    degrees: float
    enhancement: float
    bits_lost: int


STANDARD = Reach(0.3, 150 / 331, 30, 0.9, 4)
# TrivialAugment moves by up to 32 pixels at any size, which would blank a small image.
WIDE = Reach(0.99, 0.5, 135, 0.99, 6)


def randaugment(key: PRNGKeyArray, image: Image, operations: int, magnitude: int) -> Image:
    def one(image: Image, key: PRNGKeyArray) -> tuple[Image, None]:
        which, sign = jnp.divmod(jax.random.randint(key, (), 0, 2 * len(OPERATIONS)), 2)
        return operate(image, which, (2 * sign - 1) * magnitude / _LEVELS, STANDARD), None

    return jax.lax.scan(one, image, jax.random.split(key, operations))[0]


def trivialaugment(key: PRNGKeyArray, image: Image) -> Image:
    counts = jnp.array([len(OPERATIONS), 2, _LEVELS + 1])
    which, sign, level = jax.random.randint(key, (3,), 0, counts)
    return operate(image, which, (2 * sign - 1) * level / _LEVELS, WIDE)


def operate(image: Image, which: ArrayLike, strength: ArrayLike, reach: Reach) -> Image:
    """Applies one of `OPERATIONS`, with a strength from -1 to 1."""
    factor, size = 1 + reach.enhancement * strength, jnp.abs(strength)
    # A batch computes every branch, so the warps share one.
    branches = (
        lambda: warped(image, _matrix(image, which, jnp.asarray(strength), reach)),
        lambda: colour.brightness(image, factor),
        lambda: colour.saturation(image, factor),
        lambda: colour.contrast(image, factor),
        lambda: colour.sharpness(image, factor),
        lambda: colour.posterize(image, 8 - jnp.round(reach.bits_lost * size)),
        lambda: colour.solarize(image, 256 * (1 - size)),
        lambda: colour.autocontrast(image),
        lambda: colour.equalize(image),
    )
    return jax.lax.switch(jnp.asarray(which) - _WARPS + 1, branches)


def _matrix(image: Image, which: ArrayLike, strength: Array, reach: Reach) -> Array:
    _, shear_x, shear_y, across, down, turn = strength * (jnp.arange(_WARPS) == which)
    angle = jnp.deg2rad(reach.degrees * turn)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    height, width = (reach.translation * side for side in image.shape[:2])
    return jnp.array(
        [
            [cos, reach.shear * shear_x - sin, width * across],
            [reach.shear * shear_y + sin, cos, height * down],
        ]
    )
