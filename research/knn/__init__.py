"""Exact k nearest neighbours: distances, search, votes and the choice of k."""

from typing import TYPE_CHECKING, Any

from research.knn.distances import METRICS, Metric, pairwise_distances
from research.knn.index import Index, Neighbors, search
from research.knn.votes import VOTES, Vote, class_probabilities

if TYPE_CHECKING:
    from research.knn.classifier import KNNClassifier

__all__ = [
    "METRICS",
    "VOTES",
    "Index",
    "KNNClassifier",
    "Metric",
    "Neighbors",
    "Vote",
    "class_probabilities",
    "pairwise_distances",
    "search",
]


def __getattr__(name: str) -> Any:
    # scikit-learn takes a second to import, and only the estimator needs it.
    if name == "KNNClassifier":
        from research.knn.classifier import KNNClassifier

        return KNNClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
