"""Swin-Tiny for ImageNet, from scratch, on accelerators. This recipe has not been run."""

from research.experiments.catalog import shipped
from research.experiments.configs import TrainExperiment
from research.models.config import ModelConfig


def get_config() -> TrainExperiment:
    config = shipped("imagenet/vit")
    config.model = ModelConfig("swin_tiny", stochastic_depth=0.2)
    return config
