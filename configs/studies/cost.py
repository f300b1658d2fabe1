"""Accuracy, training time and prediction time against the size of the training set."""

from research.experiments.catalog import shipped
from research.experiments.configs import KNNExperiment
from research.experiments.study import Study


def get_config() -> Study:
    trained = {"linear": shipped("logistic"), "MLP": shipped("mlp"), "ViT": shipped("vit")}
    variants = {"k-NN": KNNExperiment(k=5, metric="l1"), **trained}
    trained["MLP"].min_steps = None  # The training time should follow the size of the data.
    trained["ViT"].epochs, trained["ViT"].batch_size = 12, 128
    for config in variants.values():  # Every size is validated on the same examples.
        config.data.hold_out, config.data.validation_fraction = True, 0.2
    grid = {"data.train_limit": (200, 800, 3200)}
    return Study(variants["MLP"], variants, grid, lesson="cost", timed=True)
