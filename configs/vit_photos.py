"""The small Vision Transformer for photos of 32 pixels: for longer, with flips and shifts."""

from research.experiments.catalog import shipped
from research.experiments.configs import TrainExperiment


def get_config() -> TrainExperiment:
    config = shipped("vit")
    config.epochs, config.min_steps = 14, 200
    config.data.image_size = 32
    config.model.patch_size = 8
    config.augment.flip = True
    config.augment.crop = 1
    return config
