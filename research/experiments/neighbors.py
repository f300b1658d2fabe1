"""Nearest neighbours between splits, in memory or streamed."""

from collections.abc import Callable

import numpy as np

from research.base import interrupts
from research.data.dataset import Split
from research.knn.distances import Metric
from research.knn.index import Neighbors, search_shards


def find_neighbors(
    rows: Split, queries: Split, k: int, metric: Metric, batch: int, advance: Callable[[int], None]
) -> Neighbors:
    """Holds at most `batch` rows and `batch` queries at once. `advance` counts queries."""
    pairs = 0

    def count_pairs(more: int) -> None:
        nonlocal pairs
        interrupts.answer()
        advance((pairs + more) // len(rows) - pairs // len(rows))
        pairs += more

    found = [
        search_shards(rows.batches(batch), block, k, metric, count_pairs)
        for block in queries.batches(batch)
    ]
    return Neighbors(*map(np.concatenate, zip(*found, strict=True)))
