"""Our side of `benchmarks.steps`. Each function compiles, and returns the work to time."""

import tempfile

import jax
import numpy as np

from benchmarks.harness import Work
from research import configure_process
from research.data.dataset import load_dataset
from research.experiments.configs import TrainExperiment
from research.experiments.setup import Setup
from research.experiments.shared import Shared
from research.models.config import ModelConfig
from research.models.param_utils import to_bf16


def set_up(source: str, model: ModelConfig, batch: int) -> Setup:
    """As `research.main` does, with AdamW."""
    configure_process()
    config = TrainExperiment(model=model, batch_size=batch, steps=10**6)
    config.data.source, config.optimizer.weight_decay, config.optimizer.warmup = source, 0.01, 0
    data = load_dataset(config.data)
    return Setup.of(config, Shared(data), data.train)


def steps_of(setup: Setup, steps: int) -> Work:
    trainer = setup.trainer()
    state = trainer.to_devices(trainer.init_state())

    def work(count: int = steps) -> int:
        nonlocal state
        before = int(state.step)
        state = jax.block_until_ready(trainer.train(state, count))
        assert int(state.step) == before + count
        return count * setup.config.batch_size

    work(1)
    return work


def training(model: ModelConfig, side: int, batch: int, steps: int) -> Work:
    """Each step gathers and normalises its own 8-bit images."""
    return steps_of(_on_noise(model, side, batch), steps)


def inference(model: ModelConfig, side: int, count: int, bfloat16: bool) -> Work:
    """From 8-bit images on the host to features on the host."""
    setup = _on_noise(model, side, 8)
    runner, variables = setup.runner(), setup.initial_variables()
    variables = runner.place(to_bf16(variables) if bfloat16 else variables)
    images = _noise(count, side)
    runner.features(variables, [images[:1]])
    return lambda: len(runner.features(variables, [images]))


def _on_noise(model: ModelConfig, side: int, batch: int) -> Setup:
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        count = max(3 * batch, 100)
        np.savez(file.name, x=_noise(count, side), y=np.arange(count) % 10)
        return set_up(file.name, model, batch)


def _noise(count: int, side: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
