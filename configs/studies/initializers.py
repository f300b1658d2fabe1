"""How weights should start: symmetry, and signals that vanish or explode with depth."""

import itertools

from research.experiments.configs import TrainExperiment
from research.experiments.study import Study


def get_config() -> Study:
    base = TrainExperiment(epochs=10)
    base.optimizer.name = "sgd"  # Adam would rescale vanishing gradients, and hide them.
    base.optimizer.learning_rate = 0.03

    def mlp(initializer: str, activation: str, depth: int) -> dict:
        keys = {"initializer": initializer, "activation": activation, "hidden": [64] * depth}
        return {f"model.{key}": value for key, value in keys.items()}

    starts = ("small_normal", "large_normal", "xavier", "he")
    networks = [
        *itertools.product(("zeros", "constant"), ["tanh"], [1]),
        *itertools.product(starts, ("tanh", "relu"), (1, 4, 10)),
    ]
    variants = {"logistic, zeros": {"model.name": "linear", "model.initializer": "zeros"}}
    variants |= {"{}, {}, depth {}".format(*network): mlp(*network) for network in networks}
    return Study(base, variants, seeds=range(3), lesson="initializers")
