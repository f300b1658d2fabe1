"""Accuracy against labels per class, on pixels and on a pretrained model's features."""

from research.experiments.catalog import shipped
from research.experiments.configs import KNNExperiment
from research.experiments.study import Study


def get_config() -> Study:
    variants = {"1-NN": KNNExperiment(k=1, metric="cosine"), "linear": shipped("logistic")}
    for config in variants.values():  # Every number of labels is scored on the same examples.
        config.data.hold_out, config.data.validation_fraction = True, 0.2
        config.data.validation_limit, config.data.test_limit = 500, 1000
    grid = {
        "features": (None, "facebook/dinov2-small"),
        "data.shots": (1, 2, 4, 8, 16),
        "data.seed": range(3),
    }
    return Study(variants["linear"], variants, grid)
