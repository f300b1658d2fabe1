"""Exact distances for chosen (query, row) pairs: the only numbers that rank neighbours.

Two uint8 rows are compared in integers under L1 and L2, and all else by direct differences in
float64. This runs on the CPU whatever the default backend is, so every backend ranks alike.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Shaped

from research.base.devices import host_device
from research.knn.distances import Metric

# XLA vectorises element-wise sums far better than reductions, so a row is cut into this many
# pieces, which are added to each other before the one short reduction.
_PIECES = 16
# Pairs gathered at a time: few enough to stay in the nearest cache.
_STEP = 16
# Pairs in one call. The shape is fixed and the trip count is not, so one compilation serves all.
_CALL = 2**15

# (query numbers, row numbers) -> keys
Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ExactRows:
    """A private copy of the training rows, and their keys against queries.

    A key orders pairs as their distance does. It is the distance, but squared for L2.
    """

    def __init__(self, rows: Shaped[np.ndarray, "rows features"], metric: Metric) -> None:
        self.metric = metric
        padded = _padded_copy(rows)
        if metric == "cosine" and rows.dtype == np.float64:
            padded /= _peaks(padded)  # Parallel rows become equal, bit for bit.
        self.rows = padded[:, : rows.shape[1]]
        self.rows.flags.writeable = False
        self._scales = unit_scales(self.rows) if metric == "cosine" else None
        self._operands = _put((padded, self._scales))

    def measurer(self, queries: Shaped[np.ndarray, "queries features"]) -> Measure:
        """The keys of pairs with these queries."""
        wide = np.float64 in (queries.dtype, self.rows.dtype)
        if self.metric == "cosine":
            scales = unit_scales(queries)
            queries = queries * scales[:, None]
        operand = _put(_padded_copy(queries))

        def measure(query: np.ndarray, row: np.ndarray) -> np.ndarray:
            sums = self._sums(operand, query, row)
            if self._scales is None:
                return sums
            either_zero = (scales[query] == 0) | (self._scales[row] == 0)
            return np.where(either_zero, 1, _cosine_key(sums, bits=48 if wide else 40))

        return measure

    def radii(self, keys: np.ndarray) -> np.ndarray:
        """How far a row with at most this key can truly be; for cosine, as unit vectors in L2."""
        if self.metric == "cosine":
            return (np.sqrt(2 * keys) + 2.0**-38) * (1 + 1e-9)
        return (np.sqrt(keys) if self.metric == "l2" else keys) * (1 + 1e-9)

    def _sums(self, queries: Array, query: np.ndarray, row: np.ndarray) -> np.ndarray:
        sums = np.empty(len(query))
        pairs = np.zeros((2, _CALL), np.int32)
        with jax.enable_x64(True):
            for start in range(0, len(query), _CALL):
                part, count = slice(start, start + _CALL), min(_CALL, len(query) - start)
                pairs[:, :count] = query[part], row[part]
                result = _pair_sums(queries, *self._operands, pairs, count, self.metric)
                sums[part] = np.asarray(result)[:count]
        return sums


def unit_scales(rows: Shaped[np.ndarray, "rows features"]) -> Float[np.ndarray, " rows"]:
    """What brings each row to length 1, in float64; 0 for a zero row."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)


def _peaks(rows: np.ndarray) -> np.ndarray:
    peaks = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    return np.where(peaks > 0, peaks, 1)[:, None]


def _put(arrays: Any) -> Any:
    with jax.enable_x64(True):
        return jax.device_put(arrays, host_device())


def _cosine_key(squared_chords: np.ndarray, bits: int) -> np.ndarray:
    # Normalising leaves noise in the last bits of a float64. Rounding it away lets equal angles
    # tie, with parallel rows at exactly 0 and orthogonal ones at exactly 1.
    roots = np.rint(np.sqrt(squared_chords / 2) * 2.0**bits) / 2.0**bits
    return np.minimum(roots**2, 2)


def _piece_count(features: int) -> int:
    return _PIECES if features > 4 * _PIECES else 1


def _padded_copy(rows: np.ndarray) -> np.ndarray:
    """Features padded to whole pieces, and aligned so that JAX adopts the copy as it is."""
    count, features = rows.shape
    width = features + -features % _piece_count(features)
    memory = np.zeros(count * width * rows.itemsize + 64, np.uint8)
    copy = np.ndarray((count, width), rows.dtype, memory, offset=-memory.ctypes.data % 64)
    copy[:, :features] = rows
    return copy


@jax.jit(static_argnames="metric")
def _pair_sums(
    queries: Shaped[Array, "queries features"],
    rows: Shaped[Array, "rows features"],
    scales: Float[Array, " rows"] | None,
    pairs: Int[Array, "2 call"],
    count: Int[Array, ""],
    metric: Metric,
) -> Float[Array, " call"]:
    """Sums of absolute (L1) or squared differences for the first `count` pairs."""
    narrow = wide = jnp.float64
    if queries.dtype == rows.dtype == jnp.uint8:  # The smallest integers that cannot overflow.
        narrow, largest_term = (jnp.int16, 255) if metric == "l1" else (jnp.int32, 255**2)
        wide = jnp.int32 if largest_term * rows.shape[1] < 2**31 else jnp.int64
    pieces = _piece_count(rows.shape[1])

    def take(array: Array, numbers: Array) -> Array:
        return array.at[numbers].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def step(number: Array, sums: Array) -> Array:
        query, row = lax.dynamic_slice_in_dim(pairs, number * _STEP, _STEP, axis=1)
        scale = 1 if scales is None else take(scales, row)[:, None]
        # Without the barrier XLA fuses the gathers into the sum and loads one value at a time.
        a, b, scale = lax.optimization_barrier((take(queries, query), take(rows, row), scale))
        terms = []
        for x, y in zip(jnp.split(a, pieces, 1), jnp.split(b, pieces, 1), strict=True):
            x, y = x.astype(narrow), y.astype(narrow)
            difference = lax.sub(x, y if scales is None else lax.mul(y, scale))
            terms.append(lax.abs(difference) if metric == "l1" else lax.mul(difference, difference))
        result = functools.reduce(lax.add, terms).sum(axis=1, dtype=wide).astype(sums.dtype)
        return lax.dynamic_update_slice_in_dim(sums, result, number * _STEP, axis=0)

    return lax.fori_loop(0, (count + _STEP - 1) // _STEP, step, jnp.zeros(_CALL, jnp.float64))
