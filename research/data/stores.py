"""Decoded examples behind one interface, whether they are in memory or streamed."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from research.base import optional
from research.base.errors import UserError
from research.base.parallel import core_count
from research.base.process import use_one_heap
from research.data.images import Box, Options, Shape, UnreadableError, decode, resize_array
from research.data.manifest import EncodedImages


class Store(Protocol):
    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example: (height, width, channels), or (features,)."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def nbytes(self) -> int:
        """Held in memory."""

    def batches(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """These rows in this order. The last batch may be short."""


def require_grain(gigabytes: float) -> None:
    feature = f"Streaming {gigabytes:.3g} GB of images"
    optional.require("grain", feature, "raise data.memory_gb to hold them in memory")


def rows_at_once(shape: tuple[int, ...], memory_gb: float) -> int:
    """A streamed search holds a batch of queries, a batch of rows, and codes made from them."""
    return max(1, int(memory_gb * 1e9 / 4 / math.prod(shape)))


@dataclasses.dataclass(frozen=True)
class MemoryStore:
    array: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def batches(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            consecutive = np.all(np.diff(batch) == 1)
            yield self.array[batch[0] : batch[-1] + 1] if consecutive else self.array[batch]


@dataclasses.dataclass(frozen=True)
class Originals:
    """The images as the source holds them, before any resizing."""

    images: EncodedImages | np.ndarray
    numbers: np.ndarray
    names: np.ndarray
    sizes: np.ndarray  # Each row's height and width.
    options: Options

    def read(self, row: int, shape: Shape, box: Box | None = None) -> np.ndarray:
        image = self.images[self.numbers[row]]
        if isinstance(image, np.ndarray):
            if image.shape == shape and not (box or self.options.framing):
                return image
            return resize_array(image, shape, self.options, box)
        try:
            return decode(image, shape, self.options, box)[0]
        except UnreadableError as error:
            raise UserError(f"{self.names[row]} can no longer be read: {error}.") from None


@dataclasses.dataclass(frozen=True)
class StreamedStore:
    """Decodes on demand through Grain, a few images ahead of the batch being filled."""

    originals: Originals
    shape: Shape
    nbytes: int = 0
    dtype: np.dtype = np.dtype(np.uint8)  # noqa: RUF009

    def __post_init__(self) -> None:
        use_one_heap()  # Before JAX starts its threads, which would each get a heap.

    def batches(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        require_grain(len(self.originals.numbers) * math.prod(self.shape) / 1e9)
        import grain  # Slow to import, and most data fits in memory.

        threads = min(core_count(), 16)
        # Handing over images one by one would cost more than decoding small ones.
        handful = int(np.clip(2**18 // np.prod(self.shape), 1, 64))
        read = functools.partial(self.originals.read, shape=self.shape)
        decoded = grain.MapDataset.source(rows).map(read).batch(handful, batch_fn=list)
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
        stream = (image for images in decoded.to_iter_dataset(options) for image in images)
        for start in range(0, len(rows), size):
            yield np.fromiter(stream, (self.dtype, self.shape), min(size, len(rows) - start))


class FeatureStore:
    """A model's features of the rows of `images`, found when they are first asked for."""

    dtype = np.dtype(np.float32)

    def __init__(
        self, images: Store, rows: np.ndarray, width: int, find: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Only these `rows` will be asked for. `find` gives the features of some of them."""
        self.images, self.shape, self._rows, self._find = images, (width,), np.sort(rows), find
        self._held = MemoryStore(np.zeros((len(rows), width), self.dtype))
        self._found, self._lock = np.zeros(len(rows), bool), threading.Lock()
        self.nbytes = self._held.nbytes + images.nbytes

    def batches(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        places = np.searchsorted(self._rows, rows)
        with self._lock:
            if len(missing := np.unique(places[~self._found[places]])):
                self._held.array[missing] = self._find(self._rows[missing])
                self._found[missing] = True
        return self._held.batches(places, size)
