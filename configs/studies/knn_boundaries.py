"""k-NN's decision regions for points on a plane, with an outlier."""

from research.data.sources import POINTS
from research.experiments.configs import KNNExperiment
from research.experiments.study import Study


def get_config() -> Study:
    base = KNNExperiment()
    base.data.source = POINTS  # Or any .npz file whose examples have two features.
    grid = {
        "k": (1, 3, 5, 15, 31),
        "metric": ("l2", "l1", "cosine"),
        "vote": ("majority", "weighted"),
    }
    return Study(base, grid=grid, lesson="knn_boundaries")
