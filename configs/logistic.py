"""Logistic regression, solved to its optimum. On numbers as labels it is ridge regression."""

from research.experiments.configs import TrainExperiment


def get_config() -> TrainExperiment:
    config = TrainExperiment(steps=10_000, normalize="unit")
    config.model.name = "linear"
    config.optimizer.name = "lbfgs"
    config.optimizer.l2 = 1.0  # scikit-learn's C is 1 over this.
    return config
