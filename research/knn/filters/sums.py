"""The filter for L1: distances between sums of features, in 8 bits.

By the triangle inequality, the L1 distance between sums over any disjoint groups of features is
at most the distance between the rows, and it comes close if each group's features move together.
The sums are scaled by `gain` and rounded to codes z, so with e for a code's L1 rounding error

    |z_query - z_row| <= gain * |query - row| + e_query + e_row.

The score is the left side. With groups of one and uint8 rows it is the exact distance.
"""

import math
from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8, UInt16

from research.knn.filters.base import (
    QueryBounds,
    Rows,
    compact,
    encode_tiles,
    on_host,
    sample_rows,
)

# Codes added up in one fused pass. With fewer, XLA fuses the loop's slicing in too and runs
# 50 times slower.
_UNROLL = 16
# Passes between widenings: 16 * 16 codes of at most 255 fit in uint16.
_PASSES = 16
# With larger tiles XLA splits each pass over threads, and runs at half the speed.
_TILE = 512
# Features are grouped within bands of this many, so that wide rows need no huge correlation matrix.
_BAND = 1024


def group_features(sample: Rows, size: int) -> Int[np.ndarray, "groups size"]:
    """Correlated features in groups of `size`, a power of two. Spare places are padding."""
    sample = np.pad(sample, ((0, 0), (0, -sample.shape[1] % size)))
    bands = []
    for start in range(0, sample.shape[1], _BAND):
        columns = sample[:, start : start + _BAND].astype(np.float32)
        groups = start + np.arange(columns.shape[1])[:, None]
        while groups.shape[1] < size:
            pairs = _correlated_pairs(columns)
            columns = columns[:, pairs[:, 0]] + columns[:, pairs[:, 1]]
            groups = groups[pairs].reshape(len(pairs), -1)
        bands.append(groups)
    return np.concatenate(bands)


def _correlated_pairs(columns: np.ndarray) -> Int[np.ndarray, "pairs 2"]:
    """Pairs off columns that are each other's best match, round by round, and then the rest."""
    centred = columns - columns.mean(axis=0)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-20)
    correlation = centred.T @ centred
    np.fill_diagonal(correlation, -np.inf)
    free, pairs = np.arange(len(correlation)), []
    for _ in range(12):
        if len(free) == 0:
            break
        own, best = np.arange(len(free)), correlation.argmax(axis=1)
        mutual = best[best] == own
        pairs.append(free[np.stack([own, best], axis=1)[mutual & (own < best)]])
        free, correlation = free[~mutual], correlation[~mutual][:, ~mutual]
    return np.concatenate([*pairs, free.reshape(-1, 2)])


class SumFilter:
    def __init__(self, chunks: Sequence[Rows], group_size: int) -> None:
        sample = sample_rows(chunks[0], 512)
        self._pixels = sample.dtype == np.uint8
        if self._pixels:
            self._low, self._span = np.zeros(1), float(sample.max()) or 1.0
        else:
            # Past the extremes, so that an outlier does not coarsen everyone's codes.
            ordered, skip = np.sort(sample, axis=0).astype(np.float64), len(sample) // 256
            self._low = ordered[skip]
            self._span = max((ordered[-1 - skip] - self._low).max() or 1.0, 1e-140)
        self._groups = None
        if group_size > 1:
            self._groups = group_features(self._levels(sample) / self._span, group_size)
        self._gain = 255 / (group_size * self._span)
        if self._pixels and self._gain >= 1:
            self._gain = math.floor(self._gain)  # Whole multiples of integers need no rounding.

        self._chunks = []
        self._worst_error = 0.0
        for chunk in chunks:
            codes, totals, errors = encode_tiles(self._encode, chunk, len(chunks[0]), _TILE)
            self._chunks.append(on_host((_features_first(codes), totals)))
            self._worst_error = max(self._worst_error, errors.max())

    def bounds_for(self, queries: Rows) -> QueryBounds:
        codes, totals, errors = self._encode(queries)
        operands = on_host((_features_first(codes), totals))

        def limits(radii: np.ndarray) -> np.ndarray:
            return compact(radii * self._gain + errors + self._worst_error)

        return QueryBounds(lambda chunk: _scores(self._chunks[chunk], operands), limits)

    def _levels(self, rows: Rows) -> Rows:
        """Features from 0 to the span. Clipping only brings rows closer, so the bound stands."""
        if self._pixels:
            return rows if rows.dtype == np.uint8 else np.clip(rows.astype(np.float64), 0, 255)
        return np.clip(rows - self._low, 0, self._span)

    def _encode(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Codes, their totals, and their rounding errors."""
        sums = self._levels(rows)
        if self._groups is not None:
            columns = np.zeros((self._groups.size, len(rows)), sums.dtype)
            columns[: rows.shape[1]] = sums.T
            sums = columns[self._groups.T].sum(axis=0, dtype=np.result_type(sums, np.uint16)).T
        if sums.dtype == np.uint8 and self._gain == 1:
            rounded, errors = sums, np.zeros(len(rows))
        else:
            gain = (np.float64 if sums.dtype == np.float64 else np.float32)(self._gain)
            scaled = np.minimum(sums * gain, 255)
            rounded = np.rint(scaled)
            # Each scaled sum is itself within 1e-4 of the truth.
            errors = np.abs(scaled - rounded).sum(axis=1, dtype=float) + 1e-4 * sums.shape[1]
        steps = math.ceil(sums.shape[1] / _UNROLL)
        slabs = math.ceil(steps / _PASSES)
        codes = np.zeros((len(rows), slabs * math.ceil(steps / slabs) * _UNROLL), np.uint8)
        codes[:, : sums.shape[1]] = rounded
        return codes, codes.sum(axis=1, dtype=np.int32), errors


def _features_first(codes: np.ndarray) -> UInt8[np.ndarray, "... slabs passes unroll rows"]:
    slabs = math.ceil(codes.shape[-1] / (_PASSES * _UNROLL))
    pattern = "... rows (slabs passes unroll) -> ... slabs passes unroll rows"
    return einops.rearrange(codes, pattern, slabs=slabs, unroll=_UNROLL)


@jax.jit(compiler_options={"xla_cpu_prefer_vector_width": 512})
def _scores(tiles: Sequence[Array], queries: Sequence[Array]) -> UInt16[Array, "rows queries"]:
    """|a - b| as a + b - 2 min(a, b), which leaves two instructions in the inner loop."""
    query_codes, query_totals = queries
    zeros = jnp.zeros((tiles[1].shape[1], len(query_totals)), jnp.uint16)

    def add_pass(minima: Array, codes: Sequence[Array]) -> tuple[Array, None]:
        a, b = jax.lax.optimization_barrier([x.astype(jnp.uint16) for x in codes])
        for i in range(_UNROLL):
            minima += jnp.minimum(a[i][:, None], b[i])
        return minima, None

    def add_slab(minima: Array, codes: Sequence[Array]) -> tuple[Array, None]:
        return minima + jax.lax.scan(add_pass, zeros, codes)[0], None

    def one_tile(tile: Sequence[Array]) -> Array:
        codes, totals = tile
        minima, _ = jax.lax.scan(add_slab, zeros.astype(jnp.int32), (codes, query_codes))
        return compact((totals[:, None] + query_totals - 2 * minima).astype(jnp.float32))

    return jax.lax.map(one_tile, tiles).reshape(-1, len(query_totals))
