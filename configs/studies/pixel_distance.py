"""Shifted, tinted and masked copies of an image, all at the same L2 distance from it."""

from research.experiments.configs import KNNExperiment
from research.experiments.study import Study


def get_config() -> Study:
    base = KNNExperiment(k=1, metric="l2")
    base.data.hold_out = True
    return Study(base, {"1-NN under L2": {}}, lesson="pixel_distance")
