"""Filters for L2 and cosine, made of one matrix product.

A row becomes a point y (centred and scaled) and then a code z: y projected on principal axes,
rounded to int8, or as it is. Projection cannot lengthen a difference, so with e for a code's error

    |z_query - z_row| <= |y_query - y_row| + e_query + e_row.

The score is the left side squared, as |z_query|^2 + |z_row|^2 - 2 z_query . z_row.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt16

from research.base.algebra import orthonormal
from research.knn.exact import unit_scales
from research.knn.filters.base import (
    QueryBounds,
    Rows,
    compact,
    encode_tiles,
    on_host,
    sample_rows,
)

# Twice float32's unit roundoff. A sum of n products errs by under n of these times the sum of
# their magnitudes, in any order of addition.
ROUNDING = 2.0**-23
# Longer sums are taken in slabs, which keeps that error small and an int32 total in range.
_SLAB = 4096
# Points are clipped here, far outside the data, so that float32 cannot overflow. Clipping only
# brings points closer, so the bound stands.
_FAR = 1e12
# Covers values that are too small for float32, which the hardware may flush to zero.
TINY = 1e-15
_TILE = 2048


class Points:
    """Rows as float32 points near the origin, at `scale` times their distances.

    Error bounds grow with a point's length, so the origin is the data's median. With `int8`,
    pixels are centred on 128 instead, which makes them their own codes.
    """

    def __init__(self, rows: Rows, cosine: bool, int8: bool = False) -> None:
        self._cosine = cosine
        self._pixels = rows.dtype == np.uint8 and not cosine
        self._int8 = int8 and self._pixels
        sample = sample_rows(rows, min(255, 2**22 // rows.shape[1] + 3))
        sample = sample if self._pixels else self._vectors(sample)
        self._centre = np.full(1, 128) if self._int8 else np.sort(sample, axis=0)[len(sample) // 2]
        self.scale = 1.0
        if not self._pixels:
            spreads = np.abs(sample - self._centre).max(axis=1)
            self.scale = 1 / max(np.median(spreads) or spreads.max() or 1.0, 1e-140)

    def __call__(self, rows: Rows) -> Float[np.ndarray, "rows features"]:
        if self._pixels and rows.dtype == np.uint8:
            return np.subtract(rows, self._centre.astype(np.float32))
        points = self._vectors(rows)
        points -= self._centre
        points *= self.scale
        return np.clip(points, -_FAR, _FAR, out=points).astype(np.float32)

    def are_int8(self, rows: Rows) -> bool:
        return self._int8 and rows.dtype == np.uint8

    def _vectors(self, rows: Rows) -> np.ndarray:
        vectors = rows.astype(np.float64)
        if self._cosine:
            vectors *= unit_scales(vectors)[:, None]
        return vectors


def principal_axes(rows: Rows, points: Points, width: int) -> np.ndarray | None:
    """Roughly the top `width` principal axes, or None if a trial shows that they prune little."""
    sample = points(sample_rows(rows, min(2048, max(2 * width, 2**24 // rows.shape[1]))))
    sample -= sample.mean(axis=0)
    sample /= max(np.abs(sample).max(), TINY)
    trial, rest = sample[:32], sample[32:]
    axes = rest[:width].T
    for _ in range(2):
        axes = orthonormal(rest.T @ (rest @ axes))
    nearest = _squared_distances(trial, rest).min(axis=1, keepdims=True)
    kept = _squared_distances(trial @ axes, rest @ axes) <= nearest
    if np.median(kept.mean(axis=1)) > 0.5:
        return None
    # The bound needs a spectral norm of at most 1, after rounding too.
    exact = axes.astype(np.float64)
    norm = np.sqrt(np.linalg.eigvalsh(exact.T @ exact)[-1])
    return (exact / (norm * (1 + width * ROUNDING))).astype(np.float32)


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * a @ b.T


class _Codes(NamedTuple):
    codes: np.ndarray  # z = codes * steps
    steps: np.ndarray
    squares: np.ndarray  # |z|^2
    lengths: np.ndarray  # At least |y|.
    errors: np.ndarray  # At least e.

    def operands(self) -> tuple[Array, Array, Array]:
        return on_host((self.codes, self.steps, self.squares))


class ProductFilter:
    """Codes are projections if `axes` is given, and are rounded if `int8` is set."""

    def __init__(
        self,
        chunks: Sequence[Rows],
        points: Points,
        axes: np.ndarray | None = None,
        int8: bool = False,
    ) -> None:
        self._points, self._axes, self._int8 = points, axes, int8
        features = chunks[0].shape[1]
        self._sum_error = (min(features, _SLAB) + features // _SLAB + 16) * ROUNDING
        self._chunks = []
        tile = _TILE if axes is not None else int(np.clip(2**23 // features, 128, _TILE))
        self._worst_error = self._worst_ratio = 0.0
        for chunk in chunks:
            encoded = _Codes(*encode_tiles(self._encode, chunk, len(chunks[0]), tile))
            self._chunks.append(encoded.operands())
            ratios = encoded.errors / np.maximum(encoded.lengths, TINY)
            self._worst_error = max(self._worst_error, encoded.errors.max())
            self._worst_ratio = max(self._worst_ratio, ratios.max())

    def bounds_for(self, queries: Rows) -> QueryBounds:
        own = self._encode(queries)
        operands = own.operands()

        def limits(radii: np.ndarray) -> np.ndarray:
            radii = np.minimum(radii * self._points.scale, _FAR**2) + TINY
            # A row within the radius is this short, which bounds its error whatever others do.
            row_lengths = (own.lengths + radii) * (1 + 2 * self._sum_error)
            row_errors = np.minimum(self._worst_error, self._worst_ratio * row_lengths)
            errors = own.errors + row_errors
            rounding = self._sum_error * (own.lengths + row_lengths + errors) ** 2
            return compact((radii + errors) ** 2 + rounding)

        return QueryBounds(lambda chunk: _scores(self._chunks[chunk], operands), limits)

    def _encode(self, rows: Rows) -> _Codes:
        points = codes = self._points(rows)
        lengths = self._lengths(points)
        errors = ROUNDING * lengths
        steps = np.ones(len(rows), np.float32)
        if self._axes is not None:
            parts = (points[:, s] @ self._axes[s] for s in slabs(points.shape[1]))
            points = codes = functools.reduce(np.add, parts)
            errors += self._sum_error * np.sqrt(self._axes.shape[1]) * lengths
        elif self._points.are_int8(rows):
            codes = points.astype(np.int8)
        elif self._int8:
            steps = np.maximum(np.abs(points).max(axis=1), TINY) / 127
            rounded = np.rint(points / steps[:, None])
            codes, original, points = rounded.astype(np.int8), points, rounded * steps[:, None]
            errors += self._lengths(points - original) + 2 * ROUNDING * lengths
        return _Codes(codes, steps, _squares(points), lengths, errors)

    def _lengths(self, points: np.ndarray) -> np.ndarray:
        return np.sqrt(_squares(points), dtype=np.float64) * (1 + self._sum_error)


def slabs(features: int) -> list[slice]:
    return [slice(start, start + _SLAB) for start in range(0, features, _SLAB)]


def _squares(points: np.ndarray) -> np.ndarray:
    parts = (np.vecdot(points[:, s], points[:, s]) for s in slabs(points.shape[1]))
    return functools.reduce(np.add, parts)


@jax.jit
def _scores(tiles: Sequence[Array], queries: Sequence[Array]) -> UInt16[Array, "rows queries"]:
    query_codes, query_steps, query_squares = queries
    total = jnp.int32 if query_codes.dtype == jnp.int8 else jnp.float32
    inner = functools.partial(jnp.inner, precision="highest", preferred_element_type=total)

    def one_tile(tile: Sequence[Array]) -> Array:
        codes, steps, squares = tile
        parts = (inner(codes[:, s], query_codes[:, s]) for s in slabs(codes.shape[1]))
        products = sum(part.astype(jnp.float32) for part in parts) * steps[:, None]
        return compact(squares[:, None] + query_squares - products * (2 * query_steps))

    return jax.lax.map(one_tile, tiles).reshape(-1, len(query_codes))
