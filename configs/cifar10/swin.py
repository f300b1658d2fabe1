"""A Swin Transformer for CIFAR-10, from scratch, on an accelerator.

This recipe has not been run to its end.
"""

from research.experiments.catalog import shipped
from research.experiments.configs import TrainExperiment
from research.models.config import ModelConfig


def get_config() -> TrainExperiment:
    config = shipped("cifar10/vit")
    config.model = ModelConfig("swin_tiny", patch_size=2, window=4, mlp_ratio=2)
    config.model.depths, config.model.heads = (2, 6, 4), (3, 6, 12)
    config.model.stochastic_depth = 0.1
    return config
