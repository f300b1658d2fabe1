"""An architecture search: train a supernet, evolve a ViT under a budget, and retrain it."""

from research.experiments.configs import Search


def get_config() -> Search:
    config = Search(epochs=10, batch_size=128, label_smoothing=0.1)
    config.data.image_size = 28
    config.model.name = "supernet"
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 6e-3
    config.optimizer.schedule = "linear"
    config.optimizer.beta2 = 0.99
    config.optimizer.weight_decay = 0.05
    config.search.flops = 3e6
    return config
