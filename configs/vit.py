"""A small Vision Transformer, from scratch, for images of 28 to 64 pixels."""

from research.experiments.configs import TrainExperiment


def get_config() -> TrainExperiment:
    config = TrainExperiment(steps=1000, batch_size=256, label_smoothing=0.1)
    config.model.name = "vit_micro"
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 8e-3
    config.optimizer.schedule = "linear"
    config.optimizer.beta2 = 0.99
    config.optimizer.weight_decay = 0.1
    return config
