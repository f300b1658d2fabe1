"""A Transformer in Transformer for CIFAR-10, from scratch, on an accelerator.

This recipe has not been run to its end.
"""

from research.experiments.catalog import shipped
from research.experiments.configs import TrainExperiment
from research.models.config import ModelConfig


def get_config() -> TrainExperiment:
    config = shipped("cifar10/vit")
    config.model = ModelConfig("tnt_small", patch_size=4, width=192, depth=9, mlp_ratio=2)
    config.model.word_size, config.model.inner_width, config.model.inner_heads = 2, 32, 2
    config.model.stochastic_depth = 0.1
    return config
