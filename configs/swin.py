"""A small Swin Transformer, from scratch, for images of 28 to 64 pixels."""

from research.experiments.configs import TrainExperiment


def get_config() -> TrainExperiment:
    config = TrainExperiment(epochs=12, min_steps=200, batch_size=256, label_smoothing=0.1)
    config.model.name = "swin_micro"
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 4e-3
    config.optimizer.weight_decay = 0.1
    config.augment.erasing = 0.25
    return config
