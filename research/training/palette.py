"""A palette for iGPT, by k-means on training pixels."""

import numpy as np
from jaxtyping import Float
from threadpoolctl import threadpool_limits

_PIXELS_A_COLOUR = 200


def fit_palette(
    pixels: Float[np.ndarray, "pixels channels"], count: int
) -> Float[np.ndarray, "count channels"]:
    """From dark to light. If there are too few colours, the last repeats and is never nearest."""
    from sklearn.cluster import KMeans  # Slow to import.

    chosen = np.random.default_rng(0).permutation(len(pixels))[: _PIXELS_A_COLOUR * count]
    colours, uses = np.unique(pixels[chosen], axis=0, return_counts=True)
    if len(colours) > count:
        with threadpool_limits(1):  # Threads would add in an order that varies.
            colours = KMeans(count, random_state=0).fit(colours, None, uses).cluster_centers_
    colours = colours[np.argsort(colours.sum(axis=1), kind="stable")]
    return np.pad(colours, ((0, count - len(colours)), (0, 0)), "edge").astype(np.float32)
