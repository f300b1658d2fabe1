"""A pretrained model, tuned whole on your images, with lower rates for its earlier layers."""

from research.experiments.configs import TrainExperiment


def get_config() -> TrainExperiment:
    config = TrainExperiment(steps=250, batch_size=32, label_smoothing=0.1)
    config.model.name = "pretrained"
    config.pretrained = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    config.optimizer.learning_rate = 5e-4
    config.optimizer.layer_decay = 0.8
    config.optimizer.warmup = 0.1
    config.optimizer.weight_decay = 0.05
    config.optimizer.clip = 1.0
    config.augment.resized_crop = 0.6
    return config
