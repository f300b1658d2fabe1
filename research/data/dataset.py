"""A source as an experiment sees it: labelled splits, with one class map."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import xxhash

from research.base import hosts
from research.base.errors import UserError, listing
from research.base.progress import say
from research.data import labels, splits
from research.data.config import DataConfig
from research.data.decoding import Decoded, decode_all
from research.data.listing import TEST, TRAIN, VALIDATION, Listing
from research.data.sources import read_source
from research.data.stores import FeatureStore, Originals, Store, StreamedStore, rows_at_once
from research.data.view import View

# Each use of data.seed draws from its own stream.
_TEST_CUT, _VALIDATION_CUT, _FOLDS, _LIMITS = range(4)


@dataclasses.dataclass(frozen=True)
class Split:
    store: Store
    rows: np.ndarray  # In the store.
    names: np.ndarray
    labels: np.ndarray  # Class numbers, or float targets.
    digests: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, examples: Listing, decoded: Decoded, labels: np.ndarray) -> Self:
        rows = np.arange(len(examples))
        return cls(decoded.store, rows, examples.names, labels, decoded.digests, examples.groups)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: np.ndarray) -> Self:
        """The examples at these positions, or where this mask is true."""
        columns = (getattr(self, field.name) for field in dataclasses.fields(self)[1:])
        return type(self)(self.store, *(column[which] for column in columns))

    def batches(self, size: int) -> Iterator[np.ndarray]:
        return self.store.batches(self.rows, size)

    @property
    def images(self) -> Self:
        """The same examples as pictures, if these are a model's features of them."""
        store = self.store
        return (
            dataclasses.replace(self, store=store.images)
            if isinstance(store, FeatureStore)
            else self
        )

    def spread(self, most: int) -> Self:
        """At most this many examples, evenly spaced."""
        return self.take(np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int))

    def in_shares(self, work: Callable[[Self], np.ndarray]) -> np.ndarray:
        """`work(self)`, which gives a row for each example, with each host doing its share."""
        return hosts.in_shares(len(self), lambda own: work(self.take(own)))

    def load(self) -> np.ndarray:
        return next(self.batches(len(self)))

    def partition(self, shares: list[float], seed: tuple[int, int]) -> np.ndarray:
        units = splits.linked_units(self.digests, self.groups)
        return splits.partition(self.labels, units, shares, seed)

    def identity(self) -> str:
        """Of the examples and their labels, however they are resized."""
        text = "\0".join(self.names).encode(errors="surrogatepass")
        return xxhash.xxh3_64_hexdigest(self.labels.tobytes() + text)

    def fingerprint(self) -> str:
        text = "\0".join([*self.names, *self.groups]).encode(errors="surrogatepass")
        return xxhash.xxh3_128_hexdigest(self.digests.tobytes() + self.labels.tobytes() + text)


@dataclasses.dataclass(frozen=True)
class Dataset:
    config: DataConfig
    train: Split  # All that may be fitted on: validation data is not yet cut from it.
    validation: Split | None  # The source's own.
    test: Split
    class_names: tuple[str, ...]  # Empty for regression.
    originals: Originals | None  # By the store's rows. None for feature vectors.

    @property
    def resized_from(self) -> Originals | None:
        """None if the store holds every image whole."""
        own, size = self.originals, self.train.images.store.shape[:2]
        return own if own and (own.framing or np.any(own.sizes != size)) else None

    @property
    def splits(self) -> dict[str, Split]:
        parts = {TRAIN: self.train, VALIDATION: self.validation, TEST: self.test}
        return {name: split for name, split in parts.items() if split is not None}

    @property
    def view(self) -> View:
        return View.of(self.train.images.store, self.originals)

    def as_features(self, width: int, features_of: Callable[[Split], np.ndarray]) -> Self:
        """The same splits, with a vector in the place of each image."""
        columns = (
            np.concatenate([getattr(split, field.name) for split in self.splits.values()])
            for field in dataclasses.fields(Split)[1:]
        )
        store = feature_store(Split(self.train.store, *columns), width, features_of)
        parts = {
            name: dataclasses.replace(split, store=store) for name, split in self.splits.items()
        }
        return dataclasses.replace(self, **parts)  # type: ignore[arg-type]

    def hold_out(self) -> tuple[Split, Split]:
        """What to fit on and what to validate on: the source's own split, or else a cut."""
        if self.validation is not None:
            return self.train, self.validation
        fraction, seed = self.config.validation_fraction, (self.config.seed, _VALIDATION_CUT)
        held_out = _cut(self.train, VALIDATION, fraction, seed)
        say(f"Cut {held_out.sum():,} of the training examples for validation.")
        return self.train.take(~held_out), self.train.take(held_out)

    def seen(self) -> np.ndarray:
        """The digests of what a run learns from or chooses by."""
        splits = (split for split in (self.train, self.validation) if split is not None)
        return np.concatenate([split.digests for split in splits])

    def folds(self, count: int) -> np.ndarray:
        """Each training example's fold."""
        if count <= len(self.train):
            folds = self.train.partition([1.0] * count, (self.config.seed, _FOLDS))
            if len(np.unique(folds)) == count:
                return folds
        raise UserError(
            f"{len(self.train):,} training examples cannot fill {count} folds, with duplicates "
            "and groups kept whole. Lower folds."
        )

    @property
    def batch_limit(self) -> int:
        """The most examples to load at once: all of them, unless they are streamed."""
        store = self.train.store
        if isinstance(store, StreamedStore):
            return rows_at_once(store.shape, self.config.memory_gb)
        return sum(map(len, self.splits.values()))

    def describe(self) -> dict[str, Any]:
        """What a run folder records about its data."""
        present, store = self.splits, self.train.store
        features = {"features": store.shape[0]} if isinstance(store, FeatureStore) else {}
        return {
            "class_names": list(self.class_names),
            "preprocessing": self.view.describe() | features,
            "counts": {name: len(split) for name, split in present.items()},
            "content": _content(list(present.values())),
            "fingerprint": {name: split.fingerprint() for name, split in present.items()},
        }


def feature_store(
    examples: Split, width: int, features_of: Callable[[Split], np.ndarray]
) -> FeatureStore:
    by_row = examples.take(np.argsort(examples.rows))

    def find(rows: np.ndarray) -> np.ndarray:
        return by_row.take(np.searchsorted(by_row.rows, rows)).in_shares(features_of)

    store = FeatureStore(examples.store, examples.rows, width, find)
    if hosts.count() > 1:  # Later they would ask for different rows, and could not share the work.
        store.batches(examples.rows, 1)
    return store


def _content(splits: list[Split]) -> str:
    """Of all the examples and their labels, however they are split."""
    digests, labels = (
        np.concatenate([getattr(s, name) for s in splits]) for name in ("digests", "labels")
    )
    order = np.lexsort((labels, digests))
    return xxhash.xxh3_128_hexdigest(digests[order].tobytes() + labels[order].tobytes())


def list_examples(config: DataConfig) -> Listing:
    """The source's labelled examples, of the chosen classes."""
    config.resolve()
    examples = labels.select_classes(labels.drop_unlabelled(read_source(config)), config)
    if TRAIN not in examples.splits:
        raise UserError(f"{config.source} has no labelled training examples.")
    return examples


def apply_limits(examples: Listing, config: DataConfig) -> Listing:
    return examples.take(within_limits(examples.splits, labels.number_classes(examples)[1], config))


def load_dataset(config: DataConfig, view: View | None = None) -> Dataset:
    """With a `view`, the examples are as a trained model takes them."""
    examples = list_examples(config)
    if problem := labels.untrained_classes(examples):
        raise UserError(problem)
    class_names, targets = labels.number_classes(examples)
    if len(class_names) == 1:
        raise UserError(f"{config.source} has one class, {class_names[0]!r}. It takes two or more.")

    # A cut must see every example to find the duplicates. Without one, decode only what is used.
    sets_aside = config.hold_out and VALIDATION not in examples.splits
    if config.validation_limit and not sets_aside and VALIDATION not in examples.splits:
        raise UserError("With no validation split, data.validation_limit needs data.hold_out=true.")
    if not (cuts := sets_aside or TEST not in examples.splits):
        kept = within_limits(examples.splits, targets, config)
        examples, targets = examples.take(kept), targets[kept]
    decoded = decode_all(examples, config, view)
    decoded.check(examples, config.source)

    everything, where = Split.of(examples, decoded, targets), examples.splits.copy()
    if TEST not in where:
        pool = np.flatnonzero(where == TRAIN)
        cut = _cut(everything.take(pool), TEST, config.test_fraction, (config.seed, _TEST_CUT))
        say(f"The source has no labelled test split: cut {cut.sum():,} examples from training.")
        where[pool[cut]] = TEST
    if sets_aside:
        pool, seed = np.flatnonzero(where == TRAIN), (config.seed, _VALIDATION_CUT)
        cut = _cut(everything.take(pool), VALIDATION, config.validation_fraction, seed)
        where[pool[cut]] = VALIDATION
    if cuts:
        kept = within_limits(where, targets, config)
        everything, where = everything.take(kept), where[kept]

    train, validation, test = (everything.take(where == name) for name in (TRAIN, VALIDATION, TEST))
    kind = f"{len(class_names):,} classes ({listing(class_names)})" if class_names else "regression"
    validating = f", {len(validation):,} validation" if len(validation) else ""
    say(
        f"Data: {len(train):,} train{validating} and {len(test):,} test "
        f"examples of {' x '.join(map(str, decoded.store.shape))}; {kind}."
    )
    _warn_of_leaks(train, {VALIDATION: validation, TEST: test})
    if {o.mode[0] for o in decoded.originals} == {"I"} and next(train.batches(256)).max() < 32:
        say("These 16-bit images are nearly black at 8 bits. Stretch them, or give them as .npz.")
    own_validation = validation if len(validation) else None
    return Dataset(config, train, own_validation, test, class_names, decoded.whole)


def _warn_of_leaks(train: Split, others: dict[str, Split]) -> None:
    """A source's own splits are used as they are, but not in silence."""
    learned = set(train.digests.tolist())
    for name, split in others.items():
        if count := sum(digest in learned for digest in split.digests.tolist()):
            say(f"{count:,} {name} examples are in the training split too. See research.audit.")
        if shared := sorted(set(split.groups) & set(train.groups) - {""}):
            say(f"Groups are in both the training and the {name} split: {listing(shared)}.")


def _cut(pool: Split, name: str, fraction: float, seed: tuple[int, int]) -> np.ndarray:
    held_out = pool.partition([1 - fraction, fraction], seed) == 1
    if not held_out.any() or held_out.all():
        raise UserError(
            f"{len(pool):,} training examples are too few to cut a {name} split of {fraction:.0%}, "
            f"with duplicates and groups kept whole. Add data, or change data.{name}_fraction."
        )
    return held_out


def _shots(targets: np.ndarray, count: int, seed: int) -> np.ndarray:
    if targets.dtype.kind == "f":
        raise UserError("data.shots needs classes, and these are numbers. Use data.train_limit.")
    if (fewest := np.unique_counts(targets).counts.min()) < count:
        raise UserError(f"data.shots={count} is more than the smallest class has: {fewest:,}.")
    return splits.first_of_each(targets, count, (seed, _LIMITS))


def within_limits(where: np.ndarray, targets: np.ndarray, config: DataConfig) -> np.ndarray:
    kept = np.ones(len(where), bool)
    limits = {
        TRAIN: config.train_limit,
        VALIDATION: config.validation_limit,
        TEST: config.test_limit,
    }
    if config.shots and len(rows := np.flatnonzero(where == TRAIN)):
        kept[rows] = False
        kept[rows[_shots(targets[rows], config.shots, config.seed)]] = True
    for name, limit in limits.items():
        rows = np.flatnonzero(where == name)
        if limit is None or limit >= len(rows):
            continue
        if name == TRAIN and targets.dtype.kind != "f" and limit < len(set(targets[rows])):
            raise UserError(f"data.train_limit={limit} is too few for one example of each class.")
        kept[rows] = False
        kept[rows[splits.subset(targets[rows], limit, (config.seed, _LIMITS))]] = True
    return np.flatnonzero(kept)
