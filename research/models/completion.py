"""What iGPT draws in place of the lower half of an image."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from research.models.igpt import Pixels
from research.models.layers.basic import Grid
from research.models.param_utils import Tree

DRAWS = 3


def completions(
    model: Any, variables: Tree, images: Grid
) -> Float[Array, "batch original_and_draws rows columns channels"]:
    """In the palette's colours. Each pixel is sampled from the model's own distribution."""
    whole: Pixels = model.apply(variables, images, method="quantize")
    rows, columns = whole.shape[1:]

    def completed(key: PRNGKeyArray) -> Pixels:
        def draw(place: Array, pixels: Pixels) -> Pixels:
            _, logits = model.apply(variables, pixels, False, method="read")
            colours = jax.random.categorical(jax.random.fold_in(key, place), logits[:, place])
            return pixels.at[:, place // columns, place % columns].set(colours)

        shown = whole.at[:, rows // 2 :].set(0)
        return jax.lax.fori_loop(rows // 2 * columns, rows * columns, draw, shown)

    drawn = jax.vmap(completed, out_axes=1)(jax.random.split(jax.random.key(0), DRAWS))
    palette = jnp.asarray(variables["palette"]["colours"])
    return palette[jnp.concatenate([whole[:, None], drawn], axis=1)]
