"""Exact search: checks the input, cuts it into blocks and chunks, and shares out the work."""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from research.base import devices
from research.base.errors import check_choice
from research.base.parallel import one_blas_thread, thread_map
from research.knn.best import Best
from research.knn.block import BUILD_COST, QueryBlock
from research.knn.distances import METRICS, Metric
from research.knn.exact import ExactRows
from research.knn.filters.base import Rows
from research.knn.filters.cascade import FilterCascade, Stage
from research.knn.inputs import as_rows, check_k, check_same_shape
from research.knn.sharded import ShardedRows

# A tile of scores is at most this many queries by this many rows: 16 MiB.
_BLOCK = 128
_CHUNK = 2**16
# Up to this many pairs are measured in less time than a filter takes to run.
_FEW_PAIRS = 2**12
# The queries that a reusable index plans for.
_REUSED = 10_000


class Neighbors(NamedTuple):
    """Nearest first. Equal distances go to the lower row."""

    distances: Float[np.ndarray, "queries k"]
    indices: Int[np.ndarray, "queries k"]


def search(train: ArrayLike, queries: ArrayLike, k: int = 5, metric: Metric = "l2") -> Neighbors:
    """Finds the exact `k` nearest rows of `train` for each query.

    Args:
        train: Vectors or images of shape (rows, ...), of any integer or floating type.
        queries: Of shape (queries, ...), with the same trailing axes as `train`.
        k: The number of neighbours, from 1 to the number of rows.
        metric: "l1", "l2" or "cosine".

    Returns:
        `distances` (float64) and `indices`, both of shape (queries, k), nearest first.
    """
    return Index(train, metric, reuse=False).search(queries, k)


def search_shards(
    shards: Iterable[np.ndarray],
    queries: np.ndarray,
    k: int,
    metric: Metric,
    advance: Callable[[int], None] = lambda pairs: None,
) -> Neighbors:
    """`search` over rows that come a shard at a time. `advance` counts (query, row) pairs."""
    best, count = best_of_shards(shards, queries, k, metric, advance)
    check_k(k, count)
    return as_neighbors(best, metric)


def best_of_shards(
    shards: Iterable[np.ndarray],
    queries: np.ndarray,
    k: int,
    metric: Metric,
    advance: Callable[[int], None],
) -> tuple[Best, int]:
    """Also gives the number of rows, which may be under `k`."""
    best, start = Best(len(queries), k), 0
    for shard in shards:
        size, index = len(shard), Index(shard, metric, reuse=False)
        del shard  # The index has its own copy. Each goes before the next is made.
        best.merge(index.best(queries, min(k, size), lambda done: advance(done * size)), start)  # noqa: B023
        del index
        start += size
    return best, start


def as_neighbors(best: Best, metric: Metric) -> Neighbors:
    return Neighbors(np.sqrt(best.keys) if metric == "l2" else best.keys, best.rows)


class Index:
    """A copy of the training rows that keeps its set-up from one search to the next.

    Args:
        train: Vectors or images of shape (rows, ...), of any integer or floating type.
        metric: "l1", "l2" or "cosine".
        reuse: If false, a search prepares only what pays off for its own queries.
        mesh: The devices to shard the rows over. By default, this host's GPUs or TPUs, if any.
    """

    def __init__(
        self,
        train: ArrayLike,
        metric: Metric = "l2",
        *,
        reuse: bool = True,
        mesh: Mesh | None = None,
    ) -> None:
        check_choice("metric", metric, METRICS)
        rows = as_rows(train, "train")
        self.metric, self.shape, self._reuse = metric, rows.shape, reuse
        self._exact = ExactRows(rows.reshape(len(rows), -1), metric)
        # Chunks are interleaved, so that each is a fair sample even of rows sorted by class.
        self._chunks = _interleave(self._exact.rows, _CHUNK)
        # Few rows leave room for more queries, which spreads the fixed cost of a block.
        self._block = _BLOCK * (4 if len(rows) <= _CHUNK // 8 and rows[0].size <= 2**12 else 1)
        self._cascade = FilterCascade(self._exact.rows, self._chunks, metric)
        mesh = mesh or (None if devices.on_cpu() else devices.local_mesh())
        self._sharded = ShardedRows(self._exact, mesh) if mesh else None

    def __reduce__(self) -> tuple[Callable[..., "Index"], tuple[np.ndarray, Metric]]:
        build = functools.partial(Index, reuse=self._reuse)
        return build, (self._exact.rows.reshape(self.shape), self.metric)

    def search(
        self, queries: ArrayLike, k: int = 5, advance: Callable[[int], None] = lambda count: None
    ) -> Neighbors:
        """As `research.knn.search`. `advance(count)` is called as queries are finished."""
        return as_neighbors(self.best(queries, k, advance), self.metric)

    def best(self, queries: ArrayLike, k: int, advance: Callable[[int], None]) -> Best:
        check_k(k, self.shape[0])
        queries = as_rows(queries, "queries")
        check_same_shape(self.shape[1:], queries.shape[1:], ("train", "queries"))
        queries, k = queries.reshape(len(queries), -1), int(k)
        if self._sharded is None:
            return self._filtered(queries, k, advance)
        best, unsettled = self._sharded.search(queries, k, advance)
        if len(unsettled):
            best.replace(unsettled, self._filtered(queries[unsettled], k, lambda count: None))
        return best

    def _filtered(self, queries: Rows, k: int, advance: Callable[[int], None]) -> Best:
        best, blocks = Best(len(queries), k), _interleave(queries, self._block)
        with one_blas_thread:
            for number, found in enumerate(self._search_blocks(blocks, k)):
                best.replace(slice(number, None, len(blocks)), found)
                advance(len(found.keys))
        return best

    def _search_blocks(self, blocks: list[Rows], k: int) -> Iterator[Best]:
        count = sum(len(block) for block in blocks)
        slots = 1 if count == 1 else max(16, 1 << (len(blocks[0]) - 1).bit_length())
        expected = max(count, _REUSED) if self._reuse else count
        filtered = expected > BUILD_COST and self.shape[0] * count > _FEW_PAIRS
        stages = self._cascade.stages(k, expected) if filtered else []
        given_up: set[Stage] = set()
        prepare = functools.partial(QueryBlock, self._exact, self._chunks, slots=slots)

        def search_block(queries: Rows) -> Best:
            block = prepare(queries)
            for stage in stages:
                if stage not in given_up and (bound_filter := self._cascade.get_filter(stage)):
                    if best := block.filtered(bound_filter, k, may_give_up=stage != stages[-1]):
                        return best
                    given_up.add(stage)
            return block.brute_force(k)

        if len(blocks) > 1:  # Compiling takes one core, so let the filter be built on the others.
            threading.Thread(target=prepare(blocks[0]).compile).start()
        return thread_map(search_block, blocks)


def _interleave(rows: Rows, most: int) -> list[Rows]:
    """Views of at most `most` rows. Row i is row i // n of view i % n."""
    count = math.ceil(len(rows) / most)
    return [rows[start::count] for start in range(count)]
