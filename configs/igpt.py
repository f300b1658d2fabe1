"""A small Image GPT that learns to predict the next pixel, with a linear probe on each layer."""

from research.experiments.catalog import shipped
from research.experiments.configs import TrainExperiment


def get_config() -> TrainExperiment:
    config = shipped("vit")
    config.model.name = "igpt_micro"
    config.model.patch_size, config.model.heads = 2, 2
    config.loss, config.label_smoothing = "next_pixel", 0
    config.steps, config.batch_size = 1000, 64
    return config
