"""Choosing k, the metric and the vote from neighbours found on validation data."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from research.knn.config import KNNConfig
from research.knn.distances import Metric
from research.knn.index import Neighbors
from research.knn.votes import Vote, predict_classes


class Candidate(NamedTuple):
    metric: Metric
    vote: Vote
    k: int


@dataclasses.dataclass(frozen=True)
class CandidateScore:
    candidate: Candidate
    accuracy: float  # Over all folds together, so that every example counts once.
    count: int
    fold_accuracies: list[float]

    def as_dict(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        return values.pop("candidate")._asdict() | values


def without_self(found: Neighbors) -> Neighbors:
    """The other rows nearest to each, from a search of the rows among themselves for one more.

    A query's own row goes by its number, so that its duplicates stay. Enough earlier duplicates
    can crowd it out of the list, and then the last neighbour goes.
    """
    dropped = found.indices == np.arange(len(found.indices))[:, None]
    dropped[:, -1] |= ~dropped.any(axis=1)
    return Neighbors(*(array[~dropped].reshape(len(array), -1) for array in found))


def score_candidates(
    distances: Float[np.ndarray, "queries neighbors"],
    voters: Int[np.ndarray, "queries neighbors"],
    labels: Int[np.ndarray, " queries"],
    folds: Int[np.ndarray, " queries"],
    metric: Metric,
    config: KNNConfig,
) -> Iterator[CandidateScore]:
    """Scores every k and vote from one list of neighbours, whose classes are `voters`."""
    num_classes = int(voters.max()) + 1
    for vote in config.vote:
        for k in config.k:
            winners, _ = predict_classes(
                distances, voters, num_classes, vote, config.temperature, k
            )
            right = winners == labels
            by_fold = np.bincount(folds, right) / np.bincount(folds)
            yield CandidateScore(
                Candidate(metric, vote, k), float(right.mean()), len(right), by_fold.tolist()
            )
