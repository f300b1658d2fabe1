"""Decoded examples behind one interface, whether they are in memory or streamed."""

import dataclasses
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from research.base.errors import UserError
from research.base.parallel import core_count, share_freed_memory
from research.data.images import Shape, UnreadableError, decode
from research.data.listing import EncodedImages


class Store(Protocol):
    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example: (height, width, channels), or (features,)."""

    def batches(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """These rows in this order. The last batch may be short."""


@dataclasses.dataclass(frozen=True)
class MemoryStore:
    array: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[1:]

    def batches(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            consecutive = np.all(np.diff(batch) == 1)
            yield self.array[batch[0] : batch[-1] + 1] if consecutive else self.array[batch]


@dataclasses.dataclass(frozen=True)
class StreamedStore:
    """Decodes on demand through Grain, a few images ahead of the batch being filled."""

    images: EncodedImages
    numbers: np.ndarray
    names: np.ndarray
    shape: Shape

    def batches(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        import grain  # Slow to import, and most data fits in memory.

        share_freed_memory()
        threads = min(core_count(), 16)
        # Handing over images one by one would cost more than decoding small ones.
        handful = int(np.clip(2**18 // np.prod(self.shape), 1, 64))
        decoded = grain.MapDataset.source(rows).map(self._decode).batch(handful, batch_fn=list)
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
        stream = (image for images in decoded.to_iter_dataset(options) for image in images)
        for start in range(0, len(rows), size):
            yield np.fromiter(stream, (np.uint8, self.shape), min(size, len(rows) - start))

    def _decode(self, row: int) -> np.ndarray:
        try:
            return decode(self.images[self.numbers[row]], self.shape)[0]
        except UnreadableError as error:
            raise UserError(f"{self.names[row]} can no longer be read: {error}.") from None
