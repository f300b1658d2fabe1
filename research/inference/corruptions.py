"""Four ways in which pictures of one thing differ, each at five severities.

An image's corruption is decided by its own content, so every model meets the same one.
"""

import numpy as np
import scipy.ndimage
from jaxtyping import Float, UInt8

Images = Float[np.ndarray, "count height width channels"]
Draws = Float[np.ndarray, "count draws"]  # Uniform from 0 to 1.
SEVERITIES = range(6)  # 0 is the image itself.
_CELLS = 8


def random_draws(digests: np.ndarray) -> Draws:
    return np.stack(
        [np.random.default_rng([0, *digest]).random(3 * _CELLS**2) for digest in digests]
    )


def illumination(images: Images, draws: Draws, strength: float) -> Images:
    """The exposure moves by up to 1.5 stops, and by 3 more from one side to the other."""
    y, x = _places(images)
    exposure, angle = (draws[:, n, None, None] for n in range(2))
    slope = y * np.sin(2 * np.pi * angle) + x * np.cos(2 * np.pi * angle)
    return images * 2 ** (1.5 * strength * (2 * exposure - 1 + slope))[..., None]


def deformation(images: Images, draws: Draws, strength: float) -> Images:
    """A smooth warp, which moves the points of a 4 x 4 mesh by up to a fifth of the side."""
    count, height, width, channels = images.shape
    mesh = 0.2 * strength * (2 * draws[:, :32].reshape(count, 2, 4, 4) - 1)
    rows, columns = (
        scipy.ndimage.zoom(np.eye(4), (side / 4, 1), order=3) for side in (height, width)
    )
    down, across = np.moveaxis(rows @ mesh @ columns.T, 1, 0)
    number, y, x = np.indices((count, height, width))
    places = number, y + height * down, x + width * across
    planes = (images[..., channel] for channel in range(channels))
    return np.stack(
        [scipy.ndimage.map_coordinates(p, places, order=1, mode="nearest") for p in planes], -1
    )


def occlusion(images: Images, draws: Draws, strength: float) -> Images:
    """A rectangle of one colour covers up to 40% of the area."""
    (y, x), half = _places(images), (0.4 * strength) ** 0.5
    middle_y, middle_x = ((1 - half) * (2 * draws[:, n, None, None] - 1) for n in range(2))
    covered = (np.abs(y - middle_y) < half) & (np.abs(x - middle_x) < half)
    return np.where(covered[..., None], 255 * draws[:, None, None, 2 : 2 + images.shape[3]], images)


def clutter(images: Images, draws: Draws, strength: float) -> Images:
    """The background fades into a mosaic of random colours.

    The background is what has the colour of the border, if most of the border has one colour.
    Otherwise it is what lies outside a central ellipse.
    """
    (y, x), channels = _places(images), images.shape[3]
    border = np.concatenate(
        [images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1
    )
    colour = np.median(border, axis=1, keepdims=True)
    is_plain = (np.abs(border - colour).max(axis=-1) < 12).mean(axis=1) > 0.5
    by_colour = np.abs(images - colour[:, None]).max(axis=-1) < 12
    background = np.where(is_plain[:, None, None], by_colour, np.hypot(y, x) > 0.8)
    cells = draws.reshape(len(images), _CELLS, _CELLS, 3)[..., :channels]
    mosaic = 255 * cells[:, ((y + 1) / 2 * _CELLS).astype(int), ((x + 1) / 2 * _CELLS).astype(int)]
    return images + strength * background[..., None] * (mosaic - images)


CORRUPTIONS = {
    change.__name__: change for change in (illumination, deformation, occlusion, clutter)
}


def corrupt(
    images: UInt8[np.ndarray, "count height width channels"], draws: Draws, kind: str, severity: int
) -> UInt8[np.ndarray, "count height width channels"]:
    changed = CORRUPTIONS[kind](images.astype(np.float32), draws, severity / max(SEVERITIES))
    return np.rint(changed).clip(0, 255).astype(np.uint8)


def _places(images: Images) -> np.ndarray:
    """Each pixel's centre, as y and x from -1 to 1."""
    sides = images.shape[1:3]
    return (np.indices(sides) + 0.5) / np.reshape(sides, (2, 1, 1)) * 2 - 1
