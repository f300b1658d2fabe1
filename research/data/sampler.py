"""Which examples make each training step, and their random keys: functions of seed and step."""

import dataclasses
import functools
import math

import jax
import numpy as np
from jaxtyping import ArrayLike, Int, PRNGKeyArray

_INITIALISATION, _STEPS, _WHOLE_BATCH = range(3)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Each epoch is a new shuffle, in which every example counts once."""

    examples: int
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.examples / self.batch_size)

    def batches(self, first: int, count: int) -> Int[np.ndarray, "count batch_size"]:
        """An epoch's last batch is filled up with examples that do not count, given as ~index."""
        places = (divmod(step, self.steps_per_epoch) for step in range(first, first + count))
        return np.stack([_shuffle(self, epoch)[batch] for epoch, batch in places])


@functools.lru_cache(32)
def _shuffle(sampler: Sampler, epoch: int) -> np.ndarray:
    shuffled = np.random.default_rng([sampler.seed, epoch]).permutation(sampler.examples)
    filled = np.resize(shuffled.astype(np.int32), sampler.steps_per_epoch * sampler.batch_size)
    filled[sampler.examples :] = ~filled[sampler.examples :]
    return filled.reshape(-1, sampler.batch_size)


def initial_key(seed: ArrayLike) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed), _INITIALISATION)


def step_key(seed: ArrayLike, step: ArrayLike) -> PRNGKeyArray:
    """For what a model draws once for a whole batch."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), _WHOLE_BATCH), step)


def example_keys(
    seed: ArrayLike, step: ArrayLike, examples: Int[ArrayLike, " batch"]
) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """Each example's keys at a step: one to augment it, and one for the model."""
    base = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), _STEPS), step)
    keys = jax.vmap(lambda index: jax.random.split(jax.random.fold_in(base, index)))(examples)
    return keys[:, 0], keys[:, 1]
