"""TNT-Small for ImageNet, from scratch, on accelerators. This recipe has not been run."""

from research.experiments.catalog import shipped
from research.experiments.configs import TrainExperiment
from research.models.config import ModelConfig


def get_config() -> TrainExperiment:
    config = shipped("imagenet/vit")
    config.model = ModelConfig("tnt_small", stochastic_depth=0.1)
    return config
