"""Our side of a comparison of training steps."""

import jax

from benchmarks import training_peers as peers
from research.data.dataset import load_dataset
from research.experiments.configs import TrainExperiment
from research.experiments.setup import Setup
from research.experiments.shared import Shared
from research.models.config import ModelConfig


def our_seconds(source: str, model: ModelConfig, batch: int, steps: int | None) -> float:
    """For a step of the trainer that `research.main` runs; or, without `steps`, an epoch."""
    config = TrainExperiment(model=model, batch_size=batch, steps=10**6)
    config.data.source, config.optimizer.weight_decay, config.optimizer.warmup = source, 0.01, 0
    data = load_dataset(config.data)
    learner = Setup.of(config, Shared(data), data.train).learner()
    state = learner.place(learner.start())
    count = steps or -(-len(data.train) // batch)

    def advance() -> None:
        nonlocal state
        state = jax.block_until_ready(learner.advance(state, count))

    seconds = peers.median_seconds(advance)
    assert int(state.step) % count == 0 == int(state.status)
    return seconds / (steps or 1)
