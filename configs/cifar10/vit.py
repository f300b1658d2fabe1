"""A ViT for CIFAR-10, from scratch, on an accelerator.

This recipe has not been run to its end.
"""

from research.experiments.configs import TrainExperiment
from research.models.config import ModelConfig


def get_config() -> TrainExperiment:
    config = TrainExperiment(epochs=100, batch_size=512, label_smoothing=0.1)
    config.data.image_size, config.data.validation_fraction = 32, 0.04
    config.model = ModelConfig(
        "vit_tiny", patch_size=4, depth=9, heads=12, mlp_ratio=2, stochastic_depth=0.1
    )
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 4e-3
    config.optimizer.schedule = "linear"
    config.optimizer.beta2 = 0.99
    config.optimizer.weight_decay = 0.1
    config.augment.crop = 4
    config.augment.flip = True
    config.augment.policy = "trivialaugment"
    config.augment.erasing = 0.25
    config.augment.mixup = 0.2
    config.augment.cutmix = 1.0
    return config
