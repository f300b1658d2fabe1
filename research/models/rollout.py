"""Where a class token looks: attention rollout (Abnar and Zuidema, 2020)."""

import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float

from research.models.backbone import Backbone
from research.models.calling import Tree


def reads_class_token(model: Backbone, variables: Tree) -> bool:
    has_one = any(path[-1] == "class_token" for path in flatten_dict(variables["params"]))
    return has_one and getattr(model, "readout", None) != "mean"


def attention_maps(
    model: Backbone, variables: Tree, images: Float[Array, "batch height width channels"]
) -> Float[Array, "batch rows columns"]:
    """Each patch's share in the class token.

    A block's heads are averaged, and then averaged with the identity, for its shortcut.
    """
    features, kept = model.apply(variables, images, method="encode", mutable="attention")
    rows, columns = features.stages[-1].shape[1:3]
    leading = 1 + getattr(model, "registers", 0)
    shares = jnp.zeros((len(images), leading + rows * columns)).at[:, 0].set(1)
    blocks = sorted(flatten_dict(kept["attention"]).items(), key=lambda item: _number(item[0][0]))
    for _, (weights,) in reversed(blocks):
        if weights.ndim == 4:  # Not TNT's attention within each patch.
            shares = (shares + jnp.einsum("bq,bqk->bk", shares, weights.mean(axis=1))) / 2
    return shares[:, leading:].reshape(-1, rows, columns)


def _number(block: str) -> int:
    return int("".join(filter(str.isdigit, block)))
