"""Activations and gradients by layer at the start, and how alike hidden units are at the end."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from research.base.errors import UserError
from research.data.dataset import Dataset
from research.experiments.configs import AnyExperiment, TrainExperiment
from research.experiments.setup import Setup
from research.experiments.shared import Shared
from research.models.param_utils import Tree
from research.runs.checkpoints import read_best
from research.runs.folder import RunFolder
from research.training.objective import loss_of

MEASURES_DIVERGED = True  # How it began is what explains it.
_EXAMPLES = 256


def check(config: AnyExperiment, data: Dataset) -> None:
    if (
        not isinstance(config, TrainExperiment)
        or config.model.module
        or config.model.name not in ("linear", "mlp")
    ):
        raise UserError("This study needs model.name=linear or model.name=mlp.")


def measure(config: TrainExperiment, shared: Shared, folder: RunFolder) -> dict[str, Any]:
    if config.model.is_linear:
        return {}
    setup = Setup.of(config, shared, shared.hold_out()[0])
    few, variables = setup.train.subsample(_EXAMPLES), setup.initial_variables()
    batch = setup.normalization.on_host(few.load()), setup.objective.encode(few.labels)
    by_layer = shared.get_or_create(
        ("by layer", setup.program_key), lambda: jax.jit(functools.partial(_by_layer, setup))
    )
    activations, gradients = (np.asarray(row).tolist() for row in by_layer(variables, *batch))
    ended = read_best(folder)["variables"] if folder.finished else None
    return {
        "activations": activations,
        "gradients": gradients,
        "symmetry_before": symmetry(variables["params"]["layer0"]["kernel"]),
        "symmetry_after": symmetry(ended["params"]["layer0"]["kernel"]) if ended else None,
    }


def symmetry(kernel: Float[Array, "inputs units"]) -> float:
    """The share of the weights' squares that all units have in common: 1 if they are identical."""
    weights = np.asarray(kernel, float)
    return (
        float(np.square(weights.mean(axis=1)).mean() / np.square(weights).mean())
        if weights.any()
        else 1.0
    )


def _by_layer(setup: Setup, variables: Tree, staged: Array, labels: Array) -> tuple[Array, Array]:
    """Root mean squares: of each hidden layer's activations, and of its weights' gradient."""
    model: Any = setup.model
    inputs, targets = setup.normalization.on_device(staged), setup.objective.targets(labels)
    layers = model.apply(variables, inputs, method="encode").stages
    grads = jax.grad(lambda v: loss_of(setup.objective, model.apply(v, inputs), targets).mean())(
        variables
    )
    kernels = [grads["params"][f"layer{number}"]["kernel"] for number in range(len(layers))]
    return _root_mean_squares(layers), _root_mean_squares(kernels)


def _root_mean_squares(arrays: list[Array]) -> Array:
    """Scaled first, since the squares of what explodes or vanishes would leave float32."""
    scales = [jnp.maximum(jnp.abs(array).max(), 1e-30) for array in arrays]
    return jnp.stack(
        [s * jnp.sqrt(jnp.square(a / s).mean()) for a, s in zip(arrays, scales, strict=True)]
    )
