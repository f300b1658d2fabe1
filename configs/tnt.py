"""A small tnt."""

from research.experiments.configs import TrainExperiment


def get_config() -> TrainExperiment:
    config = TrainExperiment(epochs=10, batch_size=256)
    config.model.name = "tnt_micro"
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 4e-3
    config.optimizer.weight_decay = 0.1
    return config
