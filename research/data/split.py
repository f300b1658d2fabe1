"""A set of decoded, labelled examples."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

import numpy as np
import xxhash

from research.base import hosts
from research.data import copies, splits
from research.data.cache import cached, source_of
from research.data.decoding import Decoded
from research.data.manifest import Manifest
from research.data.stores import FeatureStore, Store

_WORTH_CACHING = 5000  # Among fewer images, copies are found faster than a file is read.


@dataclasses.dataclass(frozen=True, eq=False)  # It is hashed by identity, to key caches.
class Split:
    store: Store
    rows: np.ndarray  # In the store.
    names: np.ndarray
    labels: np.ndarray  # Class numbers, or float targets.
    digests: np.ndarray
    groups: np.ndarray
    hashes: copies.Hashes
    copy_ids: np.ndarray  # Copies of one image share a number.

    @classmethod
    def of(
        cls, examples: Manifest, decoded: Decoded, labels: np.ndarray, near_copies: bool
    ) -> Self:
        """Every example of a manifest. Without `near_copies`, only exact copies count as such."""
        hashes = decoded.hashes if near_copies else np.zeros_like(decoded.hashes)
        copy_ids = _find_copies(decoded.digests, hashes, splits.strata(labels))
        columns = examples.names, labels, decoded.digests, examples.groups, hashes, copy_ids
        return cls(decoded.store, np.arange(len(examples)), *columns)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenates splits that share a store."""
        columns = zip(*(part._columns() for part in parts), strict=True)
        return cls(parts[0].store, *map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: np.ndarray) -> Self:
        """The examples at these positions, or where this mask is true."""
        return type(self)(self.store, *(column[which] for column in self._columns()))

    def batches(self, size: int) -> Iterator[np.ndarray]:
        return self.store.batches(self.rows, size)

    @property
    def images(self) -> Self:
        """The same examples as pictures, if these are a model's features of them."""
        if isinstance(self.store, FeatureStore):
            return dataclasses.replace(self, store=self.store.images)
        return self

    def subsample(self, most: int) -> Self:
        """At most this many examples, evenly spaced."""
        return self.take(np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int))

    def in_shares(self, work: Callable[[Self], np.ndarray]) -> np.ndarray:
        """`work(self)`, which gives a row for each example, with each host doing its share."""
        return hosts.in_shares(len(self), lambda own: work(self.take(own)))

    def load(self) -> np.ndarray:
        return next(self.batches(len(self)))

    def units(self) -> np.ndarray:
        """A number for each example, shared by all that copies or groups tie together."""
        return splits.linked_units(self.copy_ids, self.groups)

    def partition(self, shares: list[float], seed: tuple[int, int]) -> np.ndarray:
        return splits.partition(self.labels, self.units(), shares, seed)

    def overlaps(self, other: Self) -> np.ndarray:
        """Whether each example has a copy, or a member of its group, in `other`."""
        found = np.isin(self.copy_ids, other.copy_ids)
        if groups := set(other.groups) - {""}:
            found |= np.fromiter(map(groups.__contains__, self.groups), bool, len(self))
        return found

    def cluster_ids(self) -> np.ndarray:
        """As `units`, but numbered by the names in them, and so alike in every run on the data."""
        units, ids = self.units(), _ids(self.names)
        least = np.full(units.max() + 1, np.iinfo(np.uint64).max)
        np.minimum.at(least, units, ids)
        return least[units]

    def group_ids(self) -> np.ndarray:
        """A hash of each example's group, or 0 if it has none."""
        return _ids(self.groups)

    def identity(self) -> str:
        """A hash of the examples' names and labels, which does not depend on resizing."""
        text = "\0".join(self.names).encode(errors="surrogatepass")
        return xxhash.xxh3_64_hexdigest(self.labels.tobytes() + text)

    def fingerprint(self) -> str:
        text = "\0".join([*self.names, *self.groups]).encode(errors="surrogatepass")
        return xxhash.xxh3_128_hexdigest(self.digests.tobytes() + self.labels.tobytes() + text)

    def _columns(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)[1:]]


def _ids(texts: Iterable[str]) -> np.ndarray:
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    return np.array([xxhash.xxh3_64_intdigest(text) if text else 0 for text in encoded], np.uint64)


def _find_copies(digests: np.ndarray, hashes: copies.Hashes, classes: np.ndarray) -> np.ndarray:
    def find() -> dict[str, np.ndarray]:
        return {"copy_ids": copies.find_copies(digests, hashes, classes)}

    if len(digests) < _WORTH_CACHING:
        return find()["copy_ids"]
    content = xxhash.xxh3_128_hexdigest(digests.tobytes() + hashes.tobytes() + classes.tobytes())
    return cached(f"{source_of(copies)}{content}", find, lambda _: True)["copy_ids"]
