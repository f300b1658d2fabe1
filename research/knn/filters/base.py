"""The interface of a lower-bound filter, which rules out rows that cannot be neighbours."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Float, Shaped, UInt16

from research.base.devices import host_device
from research.base.parallel import thread_map

Rows = Shaped[np.ndarray, "rows features"]


class QueryBounds(NamedTuple):
    """A block of queries, encoded by a filter.

    Exactness rests on this inequality: a row within a radius of a query scores at most
    `limits(radii)`, whatever rounding has done. Scores say nothing else about the order.
    """

    # Against the numbered chunk, whose rows are followed by padding.
    scores: Callable[[int], UInt16[jax.Array, "rows queries"]]
    limits: Callable[[Float[np.ndarray, " queries"]], UInt16[np.ndarray, " queries"]]


class LowerBoundFilter(Protocol):
    def bounds_for(self, queries: Rows) -> QueryBounds: ...


def on_host(arrays: Any) -> Any:
    """Filters run on the CPU. An accelerator has a search of its own, and less memory."""
    return jax.device_put(arrays, host_device())


def compact[AnyArray: (np.ndarray, jax.Array)](scores: AnyArray) -> AnyArray:
    """Scores as 6 bits of exponent and 10 of mantissa, to halve the memory that is scanned.

    This never reverses an order, so a score at most its limit still is when both are compact.
    """
    floats = scores.clip(2.0**-26, 2.0**37).astype(np.float32)
    return ((floats.view(np.int32) >> 13) - ((127 - 26) << 10)).astype(np.uint16)


def sample_rows(rows: Rows, count: int) -> Rows:
    """A fixed random sample. It shapes how fast a filter is, never what a search returns."""
    return rows[np.random.default_rng(0).choice(len(rows), min(count, len(rows)), replace=False)]


def encode_tiles(
    encode: Callable[[Rows], Sequence[np.ndarray]], rows: Rows, capacity: int, tile: int
) -> list[Shaped[np.ndarray, "tiles tile ..."]]:
    """Each output of `encode(rows)`, padded to `capacity` rows in tiles of at most `tile`.

    A kernel scores a tile at a time, so that its temporaries stay in cache.
    """
    tiles = math.ceil(capacity / tile)
    tile = 64 * math.ceil(capacity / tiles / 64)
    outputs = [np.zeros((tiles * tile, *x.shape[1:]), x.dtype) for x in encode(rows[:1])]
    size = max(16, 2**18 // rows.shape[1])

    def fill(start: int) -> None:
        for output, part in zip(outputs, encode(rows[start : start + size]), strict=True):
            output[start : start + len(part)] = part

    for _ in thread_map(fill, range(0, len(rows), size)):
        pass
    return [output.reshape(tiles, tile, *output.shape[1:]) for output in outputs]
