"""Nearest neighbours between splits, in memory or streamed."""

from collections.abc import Callable

import numpy as np

from research.base import hosts, interrupts
from research.data.dataset import Split
from research.knn.best import Best
from research.knn.distances import Metric
from research.knn.index import Neighbors, as_neighbors, best_of_shards


def find_neighbors(
    rows: Split, queries: Split, k: int, metric: Metric, batch: int, advance: Callable[[int], None]
) -> Neighbors:
    """Holds at most `batch` rows and `batch` queries at once. `advance` counts queries.

    Each host searches its own share of the rows.
    """
    own, pairs = rows.take(hosts.own_share(len(rows))), 0

    def count_pairs(more: int) -> None:
        nonlocal pairs
        interrupts.answer()
        advance((pairs + more) // len(own) - pairs // len(own))
        pairs += more

    def search(block: np.ndarray) -> Neighbors:
        best, start = Best(len(block), k), 0
        shards = own.batches(batch)
        for part, count in hosts.gather(best_of_shards(shards, block, k, metric, count_pairs)):
            best.merge(part, start)
            start += count
        return as_neighbors(best, metric)

    found = map(search, queries.batches(batch))
    return Neighbors(*map(np.concatenate, zip(*found, strict=True)))
