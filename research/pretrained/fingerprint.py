"""Knowing that saved weights still mean what they did, by the model's outputs for some noise."""

import functools

import flax.linen as nn
import jax
import numpy as np

from research.base.errors import UserError
from research.models.param_utils import Tree, mode
from research.pretrained.model import Pretrained


def output_fingerprint(model: nn.Module, variables: Tree, shape: tuple[int, ...]) -> np.ndarray:
    # RandomState's stream is frozen, so the noise outlasts NumPy releases.
    noise = np.random.RandomState(0).standard_normal((2, *shape)).astype(np.float32)
    with jax.default_matmul_precision("highest"):
        apply = jax.jit(functools.partial(model.apply, **mode(model, False)))
        return np.asarray(apply(variables, noise), float)


def check_same_model(loaded: Pretrained, answer: np.ndarray) -> None:
    """An edited model may take the old weights without complaint, and mean something else."""
    try:
        now = output_fingerprint(loaded.model, loaded.variables, loaded.preprocessor.shape)
        same = np.allclose(now, answer, 0, 2e-4 * max(np.abs(answer).max(), 1))
    except Exception:  # Weights that no longer fit fail in many ways.
        same = False
    if not same:
        raise UserError(
            f"The model's code has changed since {loaded.name} was saved, and no longer gives its "
            "outputs. Restore the code, or train again with --fresh."
        )
