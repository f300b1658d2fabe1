"""The search for one block of queries: filter all rows, then measure those that might be near.

For each chunk of rows:

1. A filter scores every pair.
2. The best-scored rows are measured exactly, which caps the distance to the k-th neighbour.
3. The filter turns that distance into a limit on the score. Every row within it is measured too.

A row over the limit is provably too far, so the result is that of brute force.
"""

import math

import numpy as np
from jaxtyping import Int

from research.knn.best import Best
from research.knn.exact import ExactRows
from research.knn.filters.base import LowerBoundFilter, Rows

# Measuring a pair costs some 20 times what the finest filter does, so a filter that lets more
# than this share through is no longer the cheaper way.
_MOST_SURVIVORS = 0.05
# Building a filter costs about as much as measuring every row against this many queries.
BUILD_COST = 4


class QueryBlock:
    """Row i of the training set is row i // n of chunk i % n, with n chunks."""

    def __init__(self, exact: ExactRows, chunks: list[Rows], queries: Rows, slots: int) -> None:
        self._exact, self._chunks, self._count, self._slots = exact, chunks, len(queries), slots
        # Repeating queries up to `slots` lets blocks share their compilations.
        self._queries = queries[np.arange(slots) % len(queries)]
        self._measure = exact.measurer(self._queries)

    def compile(self) -> None:
        self._measure(np.zeros(1, int), np.zeros(1, int))

    def brute_force(self, k: int) -> Best:
        best = Best(self._count, k)
        for chunk, rows in enumerate(self._chunks):
            self._offer(best, chunk, *np.divmod(np.arange(len(rows) * self._count), self._count))
        return best

    def filtered(self, bound_filter: LowerBoundFilter, k: int, may_give_up: bool) -> Best | None:
        """The neighbours, or None if the filter lets so many rows through that it gave up."""
        best, query_bounds = Best(self._count, k), bound_filter.bounds_for(self._queries)

        def ceilings() -> np.ndarray:
            """A pair survives if its score is under its query's ceiling. Padding's is 0."""
            limits = query_bounds.limits(
                np.resize(self._exact.radii(best.keys[:, -1]), self._slots)
            )
            return np.where(np.arange(self._slots) < self._count, limits + 1, 0)

        for chunk, rows in enumerate(self._chunks):
            scores = np.asarray(query_bounds.scores(chunk))
            seeds = _low_rows(scores[: len(rows)], k + k // 4 + 8)
            rank, query = np.nonzero(np.take_along_axis(scores, seeds, axis=0) < ceilings())
            self._offer(best, chunk, seeds[rank, query], query)

            # Comparing 64 rows at a time keeps NumPy's inner loop long.
            survives = scores.reshape(-1, 64 * self._slots) < np.tile(ceilings(), 64)
            survives = survives.reshape(scores.shape)[: len(rows)]
            np.put_along_axis(survives, seeds, False, axis=0)
            pairs = np.flatnonzero(survives)
            affordable = max(_MOST_SURVIVORS * self._count, BUILD_COST) * len(rows)
            if may_give_up and len(pairs) > affordable:
                return None
            places = pairs // self._slots
            self._offer(best, chunk, places, pairs - places * self._slots)
        return best

    def _offer(self, best: Best, chunk: int, place: np.ndarray, query: np.ndarray) -> None:
        row = place * len(self._chunks) + chunk
        best.offer(query, row, self._measure(query, row))


def _low_rows(scores: np.ndarray, count: int) -> Int[np.ndarray, "count queries"]:
    """Distinct rows with about the lowest scores in each column.

    Partitioning is slow, so it is done on the minima of groups of rows, one winner a group.
    """
    rows, queries = scores.shape
    if count >= rows:
        return np.broadcast_to(np.arange(rows)[:, None], scores.shape)
    depth = max(1, math.isqrt(rows // (2 * count)))
    groups = rows // depth
    stacked = scores[: depth * groups].reshape(depth, groups, queries)
    minima = stacked.min(axis=0).T.astype(np.int32, order="C")
    chosen = np.argpartition(minima, count - 1, axis=1)[:, :count].T
    return chosen + groups * stacked[:, chosen, np.arange(queries)].argmin(axis=0)
