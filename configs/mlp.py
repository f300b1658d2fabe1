"""A perceptron with two hidden layers."""

from research.experiments.configs import TrainExperiment


def get_config() -> TrainExperiment:
    config = TrainExperiment(epochs=15, min_steps=200, label_smoothing=0.1)
    config.model.name = "mlp"
    config.optimizer.learning_rate = 1e-3
    config.optimizer.weight_decay = 0.1
    return config
