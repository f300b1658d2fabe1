"""k-NN on raw pixels, with k and the metric chosen by cross-validation."""

from research.experiments.configs import KNNExperiment


def get_config() -> KNNExperiment:
    return KNNExperiment(k=(1, 3, 5, 7, 10, 15, 20), metric=("l1", "l2"))
