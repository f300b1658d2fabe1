"""Where a class token looks: attention rollout (Abnar and Zuidema, 2020)."""

import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float

from research.models.backbone import Backbone, Features
from research.models.param_utils import Tree


def watched(model: Backbone, variables: Tree, images: Array) -> tuple[Features, list[Array]]:
    """The features, and each block's attention weights in order; not TNT's within each patch."""
    features, kept = model.apply(variables, images, method="encode", mutable="attention")
    blocks = sorted(flatten_dict(kept["attention"]).items(), key=lambda item: _number(item[0][0]))
    return features, [weights for _, (weights,) in blocks if weights.ndim == 4]


def attention_maps(
    model: Backbone, variables: Tree, images: Float[Array, "batch height width channels"]
) -> Float[Array, "batch rows columns"]:
    """Each patch's share in the class token.

    A block's heads are averaged, and then averaged with the identity, for its shortcut.
    """
    features, blocks = watched(model, variables, images)
    rows, columns = features.stages[-1].shape[1:3]
    leading = 1 + getattr(model, "registers", 0)
    shares = jnp.zeros((len(images), leading + rows * columns)).at[:, 0].set(1)
    for weights in reversed(blocks):
        shares = (shares + jnp.einsum("bq,bqk->bk", shares, weights.mean(axis=1))) / 2
    return shares[:, leading:].reshape(-1, rows, columns)


def _number(block: str) -> int:
    return int("".join(filter(str.isdigit, block)))
