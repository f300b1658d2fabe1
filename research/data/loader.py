"""Data loaders. One keeps the training split on the devices, and one streams it in batches."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int

from research.base.devices import by_example, host_device, put, replicated
from research.base.parallel import thread_map
from research.base.process import use_one_heap
from research.data.augment.config import AugmentConfig
from research.data.augment.pipeline import crop_box
from research.data.images import Shape
from research.data.normalization import Normalization
from research.data.sampler import Sampler, example_keys
from research.data.split import Split
from research.data.stores import Originals, StreamedStore

_STEPS_AT_ONCE = 256


class Batches(NamedTuple):
    """The data for several consecutive steps, which are taken in one dispatch."""

    inputs: Array  # The whole split; or, from a loader that streams, just the one batch.
    labels: Array  # The whole split's.
    indices: Int[np.ndarray, "slots batch"]  # From `Sampler.batches`. Only `steps` slots are used.
    steps: np.int32


class DataLoader(Protocol):
    streams: bool
    crops: bool  # Whether it has made the random resized crops.

    def iterate(self, sampler: Sampler, first: int, count: int) -> Iterator[Batches]:
        """Yields the data for `count` steps from step `first`, in as few dispatches as it can."""


def streams(train: Split, resized_from: Originals | None, augment: AugmentConfig) -> bool:
    crops_originals = augment.resized_crop is not None and resized_from is not None
    return crops_originals or isinstance(train.store, StreamedStore)


def make_loader(
    train: Split,
    labels: np.ndarray,
    resized_from: Originals | None,
    augment: AugmentConfig,
    normalization: Normalization,
    mesh: Mesh,
) -> DataLoader:
    on_device = put(labels, replicated(mesh))
    if not streams(train, resized_from, augment):
        return _ResidentLoader(
            put(normalization.on_host(train.load()), replicated(mesh)), on_device
        )
    originals = train.store.originals if isinstance(train.store, StreamedStore) else resized_from
    assert originals is not None
    least_area = None if resized_from is None else augment.resized_crop
    return _StreamingLoader(train, on_device, originals, least_area, normalization, mesh)


class _ResidentLoader:
    streams = crops = False

    def __init__(self, inputs: Array, labels: Array) -> None:
        self._inputs, self._labels = inputs, labels

    def iterate(self, sampler: Sampler, first: int, count: int) -> Iterator[Batches]:
        for start in range(first, first + count, _STEPS_AT_ONCE):
            steps = min(_STEPS_AT_ONCE, first + count - start)
            slots = np.zeros((_STEPS_AT_ONCE, sampler.batch_size), np.int32)
            slots[:steps] = sampler.batches(start, steps)
            yield Batches(self._inputs, self._labels, slots, np.int32(steps))


class _StreamingLoader:
    """Decodes this host's share of each batch from the originals, while the step before it runs."""

    streams = True

    def __init__(
        self,
        train: Split,
        labels: Array,
        originals: Originals,
        least_area: float | None,
        normalization: Normalization,
        mesh: Mesh,
    ) -> None:
        use_one_heap()
        self.crops, self._least_area = least_area is not None, least_area
        self._rows, self._shape, self._labels = train.rows, Shape(*train.store.shape), labels
        self._originals, self._normalization, self._mesh = originals, normalization, mesh
        self._worker = ThreadPoolExecutor(1)
        self._begin = functools.lru_cache(2)(lambda *at: self._worker.submit(self._load, *at))

    def iterate(self, sampler: Sampler, first: int, count: int) -> Iterator[Batches]:
        for step in range(first, first + count):
            current = self._begin(sampler, step)
            self._begin(sampler, step + 1)
            yield current.result()

    def _load(self, sampler: Sampler, step: int) -> Batches:
        examples = sampler.batches(step, 1)
        rows = self._rows[np.maximum(examples[0], ~examples[0])]
        boxes = [None] * len(rows)
        if self.crops:
            sizes, seed = self._originals.sizes[rows], np.uint32(sampler.seed)
            # Crops of a squashed image are squashed alike, as if cut after it was resized.
            squashed = [self._originals.options.squashes(h, w, self._shape) for h, w in sizes]
            sizes = np.where(np.array(squashed)[:, None], self._shape[:2], sizes).astype(np.int32)
            with jax.default_device(host_device()):
                found = _boxes(seed, step, examples[0], sizes, self._shape, self._least_area)
            boxes = found.tolist()

        def read(places: np.ndarray) -> list[np.ndarray]:
            return [self._originals.read(rows[i], self._shape, boxes[i]) for i in places]

        shape, sharding = (len(rows), *self._shape), by_example(self._mesh)
        shares = sharding.addressable_devices_indices_map(shape).values()
        own = np.unique(np.concatenate([np.arange(len(rows))[share[0]] for share in shares]))  # type: ignore[index]
        parts = thread_map(read, np.array_split(own, 16))
        staged = self._normalization.on_host(np.stack([image for part in parts for image in part]))
        inputs = jax.make_array_from_process_local_data(sharding, staged, shape)
        return Batches(inputs, self._labels, examples, np.int32(1))


@jax.jit(static_argnames=("shape", "least_area"))
def _boxes(
    seed: Array, step: Array, examples: Array, sizes: Array, shape: Shape, least_area: float
) -> Array:
    keys, _ = example_keys(seed, step, examples)
    return jax.vmap(lambda key, size: crop_box(key, size, shape, least_area))(keys, sizes)
