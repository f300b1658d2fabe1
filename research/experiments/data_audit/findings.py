"""What an audit looks for, as pure functions of digests, labels and neighbours."""

import collections
from collections.abc import Iterable

import numpy as np

from research.knn.index import Neighbors

NEIGHBORS = 10
# Near-duplicates are this much closer to each other than either is to its tenth neighbour, ...
_NEAR_RATIO = 0.5
# ... or, as when there are more than ten of them, differ by this share of their own contrast.
_NEAR_CONTRAST = 0.05
# A label is doubted if this share of the neighbours agree on another, ...
_CONSENSUS = 0.8
# ... and such a consensus for that class matches the label this often elsewhere in the data.
_TRUST = 0.7


def equal_sets(keys: Iterable[object]) -> list[list[int]]:
    """The positions of each key that occurs more than once."""
    positions = collections.defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    return [rows for rows in positions.values() if len(rows) > 1]


def near_duplicates(found: Neighbors, contrasts: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of rows, the most alike first. A contrast is a row's distance from its own mean."""
    row, other = np.indices(found.indices.shape)[0], found.indices
    reach = np.maximum(_NEAR_RATIO * found.distances[:, -1], _NEAR_CONTRAST * contrasts)
    limits = np.minimum(reach[row], reach[other])
    near = found.distances <= limits
    order = np.argsort(found.distances[near] / np.maximum(limits[near], 1e-300), kind="stable")
    pairs = np.sort(np.stack([row[near], other[near]], axis=1), axis=1)[order]
    return list(dict.fromkeys(map(tuple, pairs.tolist())))


def doubtful_labels(labels: np.ndarray, votes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Rows whose neighbours elect another class (`votes`, by `shares`), the most telling first."""
    firm = np.flatnonzero(shares >= _CONSENSUS - 1e-9)
    elected = collections.Counter(votes[firm].tolist())
    cells = collections.Counter(zip(votes[firm].tolist(), labels[firm].tolist(), strict=True))
    doubts = [
        # Classes that look alike are often swapped by k-NN itself, so rare swaps come first.
        (cells[vote, label] / elected[vote], -shares[row], row)
        for row, vote, label in zip(firm, votes[firm].tolist(), labels[firm].tolist(), strict=True)
        if vote != label and cells[vote, vote] >= _TRUST * elected[vote]
    ]
    return np.array([row for _, _, row in sorted(doubts)], int)
