"""Nearest neighbours between splits, in memory or streamed."""

from collections.abc import Callable

import numpy as np

from research.base import hosts, interrupts
from research.data.split import Split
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
        part, own_count = best_of_shards(shards, block, k, metric, count_pairs)
        for keys, found_rows, count in hosts.gather((part.keys, part.rows, own_count)):
            part.keys, part.rows = keys, found_rows
            best.merge(part, start)
            start += count
        return as_neighbors(best, metric)

    found = map(search, queries.batches(batch))
    return Neighbors(*map(np.concatenate, zip(*found, strict=True)))


def leave_one_out(
    rows: Split, queries: Split, k: int, metric: Metric, batch: int, advance: Callable[[int], None]
) -> Neighbors:
    """For queries that are among the rows. None is a neighbour of its own copies or its group."""
    units, order = rows.units(), np.argsort(rows.rows)
    own = units[order[np.searchsorted(rows.rows, queries.rows, sorter=order)]]
    # Its whole unit may come before any other row. Queries with units of like size search together.
    depths = np.minimum(k + 4 ** np.ceil(np.log2(np.bincount(units)[own]) / 2), len(rows))
    found = Neighbors(np.empty((len(queries), k)), np.empty((len(queries), k), int))
    for depth in np.unique(depths):
        these = depths == depth
        near = find_neighbors(rows, queries.take(these), int(depth), metric, batch, advance)
        others = np.argsort(units[near.indices] == own[these, None], axis=1, kind="stable")[:, :k]
        for whole, part in zip(found, near, strict=True):
            whole[these] = np.take_along_axis(part, others, axis=1)
    return found
