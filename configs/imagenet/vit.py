"""ViT-Small for ImageNet, from scratch, on accelerators. This recipe has not been run."""

from research.experiments.configs import TrainExperiment
from research.models.config import ModelConfig


def get_config() -> TrainExperiment:
    config = TrainExperiment(epochs=300, batch_size=1024, label_smoothing=0.1)
    config.data.image_size, config.data.crop_fraction = 224, 0.875
    config.data.test_from = "validation"  # Scores are on val/, and choices on a cut of train/.
    config.data.validation_fraction = config.data.test_fraction = 0.01
    config.model = ModelConfig("vit_small", stochastic_depth=0.1)
    config.optimizer.learning_rate = 1e-3
    config.optimizer.weight_decay = 0.05
    config.optimizer.clip = 5.0
    config.augment.resized_crop = 0.08
    config.augment.flip = True
    config.augment.policy = "trivialaugment"
    config.augment.erasing = 0.25
    config.augment.mixup = 0.8
    config.augment.cutmix = 1.0
    return config
