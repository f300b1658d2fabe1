"""How alike each block's attention maps are to the block before's, and its tokens to each other."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from research.base.errors import UserError
from research.data.dataset import Dataset
from research.experiments.configs import AnyExperiment, TrainExperiment
from research.experiments.setup import Setup
from research.experiments.shared import Shared
from research.models.param_utils import Tree
from research.models.rollout import watched
from research.models.vit import ViT
from research.runs.checkpoints import read_best
from research.runs.folder import RunFolder

_EXAMPLES = 256


def check(config: AnyExperiment, data: Dataset) -> None:
    own = isinstance(config, TrainExperiment) and config.model.is_built_in and config.model.build(1)
    if not isinstance(own, ViT) or own.depth < 2 or "qkv_bias" in own.unused_keys():
        raise UserError("This study needs ViTs with attention and two blocks or more.")


def measure(config: TrainExperiment, shared: Shared, folder: RunFolder) -> dict[str, Any]:
    train, validation = shared.hold_out()
    runner, variables = Setup.of(config, shared, train).runner(), read_best(folder)["variables"]
    found = runner.map_split(similarities, variables, validation.subsample(_EXAMPLES))
    maps, tokens = found.mean(axis=0, dtype=float).tolist()
    return {"maps": maps[1:], "tokens": tokens}


def similarities(model: ViT, variables: Tree, images: Array) -> Float[Array, "batch 2 blocks"]:
    """Mean cosines. That of maps is between what one head takes from one key, as in DeepViT."""
    features, weights = watched(model, variables, images)
    columns = _unit(jnp.stack(weights, axis=1), axis=-2)
    maps = (columns * jnp.roll(columns, 1, axis=1)).sum(axis=-2).mean(axis=(2, 3))
    tokens = _unit(jnp.stack(features.stages, axis=1), axis=-1)
    count = tokens.shape[2] * tokens.shape[3]
    pairs = jnp.square(tokens.sum(axis=(2, 3))).sum(axis=-1) - count
    return jnp.stack([maps, pairs / max(count * (count - 1), 1)], axis=1)


def _unit(x: Array, axis: int) -> Array:
    return x / jnp.maximum(jnp.linalg.norm(x, axis=axis, keepdims=True), 1e-30)
