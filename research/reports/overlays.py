"""Weights and attention as pictures."""

import matplotlib
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

Picture = UInt8[np.ndarray, "height width 3"]


def template(weights: Float[np.ndarray, "height width channels"]) -> Picture:
    """Zero is white for grey images, and mid-grey for colour. Outliers do not set the scale."""
    limit = np.quantile(np.abs(weights[weights != 0]), 0.99) if weights.any() else 1
    shares = np.clip(weights / limit, -1, 1) / 2 + 0.5
    if weights.shape[-1] == 1:
        shares = matplotlib.colormaps["RdBu_r"](shares[..., 0])[..., :3]
    return np.rint(255 * shares).astype(np.uint8)


def attention(
    image: UInt8[np.ndarray, "height width channels"],
    shares: Float[np.ndarray, "rows columns"],
    extent: Float[np.ndarray, "2"],
) -> Picture:
    """The patches' grid is `extent` times as high and wide as the image."""
    rows, columns = np.divide(shares.shape, extent)
    grid = Image.fromarray(shares / (shares.max() or 1))
    heat = grid.resize(image.shape[1::-1], Image.Resampling.NEAREST, (0, 0, columns, rows))
    colours = 255 * matplotlib.colormaps["viridis"](np.asarray(heat))[..., :3]
    return np.rint(0.65 * colours + 0.35 * image.mean(axis=-1, keepdims=True)).astype(np.uint8)
