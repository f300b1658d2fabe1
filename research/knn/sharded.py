"""The search on GPUs and TPUs: each device scores its own share of the rows, and keeps the best.

8-bit rows under L1 and L2 are scored in int32, if that holds their sums. All else is scored by a
float32 lower bound. The best few are then measured exactly on the host, and a query is settled
once the bound of every other row lies beyond its k-th neighbour.
"""

import functools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int, Shaped

from research.base.devices import AXIS, by_example, free_bytes, replicated
from research.base.parallel import thread_map
from research.knn.best import Best
from research.knn.exact import ExactRows
from research.knn.filters.base import Rows
from research.knn.filters.products import ROUNDING, TINY, Points, slabs

# Scores are made for this many queries by this many rows at a time: 256 MiB.
_BLOCK, _TILE = 2048, 2**15
_GROUP = 32  # Rows of which only the least score is ranked at first.
_UNROLLED = 32  # Features that L1 adds up in one pass over the scores.

Scores = Shaped[Array, "queries rows"]


class ShardedRows:
    """Rows that do not fit on the devices are sent a part at a time, for each search."""

    def __init__(self, exact: ExactRows, mesh: Mesh) -> None:
        self._exact, self._mesh = exact, mesh
        self._placed = functools.lru_cache(1)(self._place)

    def search(
        self, queries: Rows, k: int, advance: Callable[[int], None]
    ) -> tuple[Best, Int[np.ndarray, " unsettled"]]:
        """The neighbours, and the queries for which they are not proven."""
        rows, metric = self._exact.rows, self._exact.metric
        largest = {"l1": 255, "l2": 255**2, "cosine": math.inf}[metric] * rows.shape[1]
        whole = rows.dtype == queries.dtype == np.uint8 and largest < 2**31 - 1
        depth = k if whole else min(2 * k + 16, len(rows))
        nearest = Best(len(queries), depth)
        for query, row, score in self._candidates(queries, depth, whole, advance):
            nearest.offer(query, row, score)
        if whole:
            return nearest, np.zeros(0, int)

        best, query = Best(len(queries), k), np.repeat(np.arange(len(queries)), depth)
        measure, row = self._exact.measurer(queries), nearest.rows.ravel()
        parts = np.array_split(np.arange(len(row)), math.ceil(len(row) / 2**13))
        best.offer(
            query, row, np.concatenate(list(thread_map(lambda p: measure(query[p], row[p]), parts)))
        )
        radii = self._exact.radii(best.keys[:, -1]) * self._points.scale + TINY
        settled = nearest.keys[:, -1].clip(0) ** (1 if metric == "l1" else 0.5) > radii
        return best, np.flatnonzero(~settled & (depth < len(rows)))

    def _candidates(
        self, queries: Rows, depth: int, whole: bool, advance: Callable[[int], None]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        (count, features), l1 = self._exact.rows.shape, self._exact.metric == "l1"
        room = free_bytes(self._mesh) // 4 // (features * (1 if whole else 4))
        part = max(room, _GROUP) * self._mesh.size
        slots = min(_BLOCK, max(16, 1 << (len(queries) - 1).bit_length()))
        codes = self._encode(queries, whole)
        for start in range(0, count, part):
            tiles, real = self._placed(start, min(start + part, count), whole)
            found = []
            for first in range(0, len(queries), slots):  # All are under way before any is read.
                block = codes[np.arange(first, first + slots) % len(queries)]
                block = jax.device_put(block, replicated(self._mesh))
                found.append(nearest_on_devices(tiles, real, block, depth, l1, self._mesh))
            for first, (scores, rows) in zip(range(0, len(queries), slots), found, strict=True):
                scores, rows = (np.asarray(a)[: len(queries) - first] for a in (scores, rows))
                query, place = np.nonzero(rows < real)
                yield first + query, start + rows[query, place].astype(int), scores[query, place]
                advance(len(rows) * (start + part >= count))

    def _place(self, start: int, stop: int, whole: bool) -> tuple[Array, np.int32]:
        """As (tiles, rows, features), with padding at the end, and how many rows are real."""
        share = math.ceil((stop - start) / self._mesh.size)
        tiles = math.ceil(share / _TILE)
        tile = 4 * _GROUP * math.ceil(share / tiles / (4 * _GROUP))
        codes = self._encode(self._exact.rows[start:stop], whole, self._mesh.size * tiles * tile)
        placed = jax.device_put(codes.reshape(-1, tile, codes.shape[1]), by_example(self._mesh))
        return placed, np.int32(stop - start)

    def _encode(self, rows: Rows, whole: bool, capacity: int = 0) -> np.ndarray:
        width = rows.shape[1] + -rows.shape[1] % _UNROLLED
        codes = np.zeros((capacity or len(rows), width), np.uint8 if whole else np.float32)
        size, points = max(16, 2**20 // width), None if whole else self._points

        def fill(start: int) -> None:
            part = rows[start : start + size]
            codes[start : start + len(part), : rows.shape[1]] = points(part) if points else part

        list(thread_map(fill, range(0, len(rows), size)))
        return codes

    @functools.cached_property
    def _points(self) -> Points:
        return Points(self._exact.rows, cosine=self._exact.metric == "cosine")


@jax.jit(static_argnames=("depth", "l1", "mesh"))
def nearest_on_devices(
    tiles: Shaped[Array, "tiles rows features"],
    real: Int[Array, ""],
    queries: Shaped[Array, "queries features"],
    depth: int,
    l1: bool,
    mesh: Mesh,
) -> tuple[Shaped[Array, "queries candidates"], Int[Array, "queries candidates"]]:
    """The `depth` least scores in each tile, and their rows. Equal scores go to the lower row."""

    def on_one_device(tiles: Array, real: Array, queries: Array) -> tuple[Array, Array]:
        firsts = (lax.axis_index(AXIS) * len(tiles) + jnp.arange(len(tiles))) * tiles.shape[1]

        def one_tile(given: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, first = given
            scores = (_absolute_differences if l1 else _squared_differences)(queries, rows)
            worst = jnp.iinfo(jnp.int32).max if scores.dtype == jnp.int32 else jnp.inf
            least, places = _least(
                jnp.where(first + jnp.arange(len(rows)) < real, scores, worst), depth
            )
            return least, first + places

        least, places = lax.map(one_tile, (tiles, firsts))
        return jnp.hstack(list(least)), jnp.hstack(list(places))

    split, whole, joined = PartitionSpec(AXIS), PartitionSpec(), PartitionSpec(None, AXIS)
    return jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(split, whole, whole), out_specs=joined, check_vma=False
    )(tiles, real, queries)


def _least(scores: Scores, depth: int) -> tuple[Array, Array]:
    """Ranking is slow, and the least scores all lie in the groups whose minima are least."""
    groups = scores.reshape(len(scores), -1, _GROUP)
    chosen = jnp.sort(lax.top_k(-groups.min(axis=2), min(depth, groups.shape[1]))[1], axis=1)
    kept = jnp.take_along_axis(groups, chosen[..., None], axis=1).reshape(len(scores), -1)
    least, places = lax.top_k(-kept, min(depth, kept.shape[1]))
    return -least, jnp.take_along_axis(chosen, places // _GROUP, axis=1) * _GROUP + places % _GROUP


def _squared_differences(queries: Array, rows: Array) -> Scores:
    total = jnp.float32
    if rows.dtype == jnp.uint8:  # A partial sum may wrap round, but the whole one cannot.
        total = jnp.int32
        queries, rows = ((x.astype(total) - 128).astype(jnp.int8) for x in (queries, rows))
    parts = slabs(rows.shape[1])
    inner = functools.partial(jnp.inner, precision="highest", preferred_element_type=total)
    products = functools.reduce(jnp.add, (inner(queries[:, s], rows[:, s]) for s in parts))
    sizes = [
        functools.reduce(jnp.add, (jnp.square(x[:, s].astype(total)).sum(axis=1) for s in parts))
        for x in (queries, rows)
    ]
    in_a_sum = rows[:, parts[0]].shape[1] + len(parts)
    return _to_bf16(sizes[0][:, None] + sizes[1] - 2 * products, sizes, in_a_sum)


def _absolute_differences(queries: Array, rows: Array) -> Scores:
    total = jnp.int32 if rows.dtype == jnp.uint8 else jnp.float32

    def add(sums: Array, features: tuple[Array, Array]) -> tuple[Array, None]:
        own, other = (x.astype(total) for x in features)
        return sum((jnp.abs(own[n][:, None] - other[n]) for n in range(_UNROLLED)), sums), None

    own, other = (x.T.reshape(-1, _UNROLLED, len(x)) for x in (queries, rows))
    sums = lax.scan(add, jnp.zeros((len(queries), len(rows)), total), (own, other))[0]
    return _to_bf16(sums, [jnp.abs(x).sum(axis=1) for x in (queries, rows)], rows.shape[1])


def _to_bf16(scores: Scores, sizes: list[Array], terms: int) -> Scores:
    """Less the most that rounding, of the points and in any order of addition, can have added."""
    if scores.dtype == jnp.int32:
        return scores
    return scores - 4 * (terms + 16) * ROUNDING * (sizes[0][:, None] + sizes[1])
