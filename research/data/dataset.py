"""A source as an experiment sees it: labelled splits, with one class map."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import xxhash

from research.base import hosts, log
from research.base.errors import UserError, listing
from research.data import labels, splits
from research.data.config import DataConfig
from research.data.decoding import Decoded, decode_all, fits_in_memory
from research.data.label_checks import check_classes
from research.data.manifest import SPLITS, TEST, TRAIN, VALIDATION, Manifest
from research.data.preprocessor import Preprocessor
from research.data.sources import read_source
from research.data.split import Split
from research.data.stores import FeatureStore, Originals, StreamedStore, rows_at_once

# Each use of data.seed draws from its own stream.
_TEST_CUT, _VALIDATION_CUT, _FOLDS, _LIMITS = range(4)


@dataclasses.dataclass(frozen=True)
class Dataset:
    config: DataConfig
    train: Split  # All that may be fitted on: validation data may yet be cut from it.
    validation: Split | None  # The source's own, or a cut that is never fitted on.
    test: Split
    class_names: tuple[str, ...]  # Empty for regression.
    originals: Originals | None  # By the store's rows. None for feature vectors.
    preprocessor: Preprocessor
    identity: str  # Of the whole source, however it is resized, limited or cut.
    group_column: str
    cautions: tuple[str, ...]  # What a reader of its scores must know.

    @property
    def resized_from(self) -> Originals | None:
        """None if the store holds every image whole."""
        own, size = self.originals, self.train.images.store.shape[:2]
        return own if own and (own.options.framing or np.any(own.sizes != size)) else None

    @property
    def splits(self) -> dict[str, Split]:
        parts = {TRAIN: self.train, VALIDATION: self.validation, TEST: self.test}
        return {name: split for name, split in parts.items() if split is not None}

    @property
    def leaked(self) -> np.ndarray:
        """Whether each test example has a copy, or a member of its group, in another split."""
        return self.test.overlaps(Split.joined([s for s in (self.train, self.validation) if s]))

    def as_features(self, width: int, features_of: Callable[[Split], np.ndarray]) -> Self:
        """The same splits, with a vector in the place of each image."""
        store = feature_store(Split.joined(list(self.splits.values())), width, features_of)
        parts = {
            name: dataclasses.replace(split, store=store) for name, split in self.splits.items()
        }
        return dataclasses.replace(self, **parts)  # type: ignore[arg-type]

    def hold_out(self) -> tuple[Split, Split]:
        """What to fit on and what to validate on: the source's own split, or else a cut."""
        if self.validation is not None:
            return self.train, self.validation
        held_out = _cut_validation(self.train, self.test, self.config)
        return self.train.take(~held_out), self.train.take(held_out)

    def may_validate(self) -> np.ndarray:
        """Whether each training example may be used to choose by. Copies of the test may not."""
        return _may_validate(self.train, self.test, self.config)

    def folds(self, count: int) -> np.ndarray:
        """Each training example's fold."""
        if count <= len(self.train):
            folds = self.train.partition([1.0] * count, (self.config.seed, _FOLDS))
            if len(np.unique(folds)) == count:
                return folds
        raise UserError(
            f"{len(self.train):,} training examples cannot fill {count} folds, because the copies "
            "of an image and the members of a group must share a fold. Lower folds."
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
            "preprocessing": self.preprocessor.describe() | features,
            "counts": {name: len(split) for name, split in present.items()},
            "dataset": self.identity,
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


def list_examples(config: DataConfig) -> Manifest:
    """The source's labelled examples, of the chosen classes."""
    config.resolve()
    examples = labels.unify_spellings(read_source(config))
    examples = labels.drop_unlabelled(examples, labels.minus_one_is_a_label(examples, config))
    check_classes(examples, config)
    examples = with_test_split(labels.select_classes(examples, config), config)
    if TRAIN not in examples.splits:
        raise UserError(f"{config.source} has no labelled training examples.")
    return examples


def with_test_split(examples: Manifest, config: DataConfig) -> Manifest:
    """Applies `data.test_from`."""
    present = set(examples.splits)
    if config.test_from == TRAIN or TEST in present or VALIDATION not in present:
        return examples
    log.info(
        "The source has no labelled test split: its validation split is used as the test split."
    )
    where = np.where(examples.splits == VALIDATION, TEST, examples.splits).astype(object)
    return dataclasses.replace(examples, splits=where)


def apply_limits(examples: Manifest, config: DataConfig) -> Manifest:
    return examples.take(within_limits(examples.splits, labels.number_classes(examples)[1], config))


def load_dataset(
    config: DataConfig, preprocessor: Preprocessor | None = None, fit_range: bool = True
) -> Dataset:
    """With a `preprocessor`, the examples are as a trained model takes them. See `decode_all`."""
    examples = list_examples(config)
    if problem := labels.untrained_classes(examples):
        raise UserError(problem)
    class_names, targets = labels.number_classes(examples)
    if len(class_names) == 1:
        raise UserError(
            f"{config.source} has one class, {class_names[0]!r}. Classification needs two or more."
        )
    hosts.require_same(identity := examples.identity(), "the files of the source")

    # A cut must see every training example to find the copies. Otherwise only what is used is read.
    sets_aside = VALIDATION not in examples.splits and _sets_validation_aside(
        examples.splits, config
    )
    cuts = sets_aside or TEST not in examples.splits
    kept = within_limits(examples.splits, targets, config, SPLITS[1:] if cuts else SPLITS)
    examples, targets = examples.take(kept), targets[kept]
    decoded = decode_all(examples, config, preprocessor, fit_range)
    decoded.check(examples, config.source)
    everything = Split.of(examples, decoded, targets, config.near_copies)
    _check_links(everything, examples)

    where, cautions = _assign_splits(everything, examples.splits, config)
    kept = within_limits(where, targets, config) if cuts else np.arange(len(where))
    kept = kept[where[kept] != ""]
    everything, where = everything.take(kept), where[kept]
    if _now_fits(decoded, len(kept), config):
        decoded = decode_all(examples.take(kept), config, decoded.preprocessor, fit_range=False)
        everything = dataclasses.replace(everything, store=decoded.store, rows=np.arange(len(kept)))

    train, validation, test = (everything.take(where == name) for name in SPLITS)
    data = Dataset(
        *(
            config,
            train,
            validation or None,
            test,
            class_names,
            decoded.whole,
            decoded.preprocessor,
        ),
        *(identity, examples.group_column, tuple(cautions)),
    )
    _announce(data)
    return data


def _sets_validation_aside(where: np.ndarray, config: DataConfig) -> bool:
    """Whether a validation cut comes before the limits, so that it does not depend on them."""
    is_limited = config.train_limit and config.train_limit < np.count_nonzero(where == TRAIN)
    return config.hold_out or bool(
        config.validation_limit or (is_limited and config.split_rules > 1)
    )


def _assign_splits(
    everything: Split, own_splits: np.ndarray, config: DataConfig
) -> tuple[np.ndarray, list[str]]:
    """Returns each example's split after any cuts ("" if it is left out), and any cautions."""
    where, cautions = own_splits.copy(), []
    if TEST not in where:
        pool = np.flatnonzero(where == TRAIN)
        cut = _cut(everything.take(pool), TEST, config.test_fraction, (config.seed, _TEST_CUT))
        log.info(
            f"The source has no labelled test split: cut {cut.sum():,} examples from training."
        )
        where[pool[cut]] = TEST
    rows = np.flatnonzero(where == VALIDATION)
    leaked = everything.take(rows).overlaps(everything.take(where != VALIDATION))
    if leaked.any() and config.split_rules > 1:
        where[rows[leaked]] = ""
        cautions.append(
            f"{leaked.sum():,} of the source's {len(rows):,} validation examples have a copy or a "
            "group member in its training or test split, so they were not used to validate."
        )
    if VALIDATION not in where and _sets_validation_aside(where, config):
        pool = np.flatnonzero(where == TRAIN)
        cut = _cut_validation(everything.take(pool), everything.take(where == TEST), config)
        where[pool[cut]] = VALIDATION
    return where, cautions


def _now_fits(decoded: Decoded, count: int, config: DataConfig) -> bool:
    """Whether limits have left so few of the streamed images that memory can hold them."""
    store = decoded.store
    if not isinstance(store, StreamedStore) or count == len(decoded.digests):
        return False
    return fits_in_memory(
        count, store.shape, store.originals.options, store.originals.sizes, config
    )


def _check_links(everything: Split, examples: Manifest) -> None:
    """Two copies with different labels are label noise, but one file cannot be in two classes."""
    order = np.lexsort((everything.labels, everything.digests))
    digests, targets = everything.digests[order], everything.labels[order]
    disputed = digests[1:][(digests[1:] == digests[:-1]) & (targets[1:] != targets[:-1])]
    first_links: dict[tuple[int, int], int] = {}
    for row in np.flatnonzero(np.isin(everything.digests, disputed)).tolist():
        if isinstance(path := examples.inputs[examples.numbers[row]], str):
            status = os.stat(path)
            first = first_links.setdefault((status.st_dev, status.st_ino), row)
            if status.st_ino and everything.labels[first] != everything.labels[row]:
                raise UserError(
                    f"{examples.names[first]} and {examples.names[row]} are links to one file, "
                    "with different labels. An example can have only one. Remove either."
                )


def _announce(data: Dataset) -> None:
    names, store = data.class_names, data.train.store
    kind = f"{len(names):,} classes ({listing(names)})" if names else "regression"
    validating = f", {len(data.validation):,} validation" if data.validation else ""
    log.info(
        f"Data: {len(data.train):,} train{validating} and {len(data.test):,} test "
        f"examples of {' x '.join(map(str, store.shape))}; {kind}."
    )
    for caution in data.cautions:
        log.warning(caution)
    if count := np.count_nonzero(data.leaked):
        log.warning(
            f"{count:,} test examples have a copy or a group member in the training data, such as "
            f"{data.test.names[data.leaked][0]}. The test is scored with and without them."
        )


def _may_validate(train: Split, test: Split, config: DataConfig) -> np.ndarray:
    allowed = ~train.overlaps(test) | (config.split_rules == 1)
    if not allowed.any():
        raise UserError(
            "Every training example is in the test split too, so none is left to validate on. "
            "Remove the source's test split, and one is cut from the training data."
        )
    return allowed


def _cut_validation(train: Split, test: Split, config: DataConfig) -> np.ndarray:
    """True for the training examples that validate."""
    held_out, seed = _may_validate(train, test, config), (config.seed, _VALIDATION_CUT)
    held_out[held_out] = _cut(train.take(held_out), VALIDATION, config.validation_fraction, seed)
    log.info(f"Cut {held_out.sum():,} of the training examples for validation.")
    return held_out


def _cut(pool: Split, name: str, fraction: float, seed: tuple[int, int]) -> np.ndarray:
    held_out = pool.partition([1 - fraction, fraction], seed) == 1
    if not held_out.any() or held_out.all():
        raise UserError(
            f"{len(pool):,} training examples are too few to cut a {name} split of "
            f"{fraction:.0%}, because copies and groups must stay in one split. Add data, or "
            f"change data.{name}_fraction. If different images were mistaken for copies, set "
            "data.near_copies=false."
        )
    return held_out


def _shots(targets: np.ndarray, count: int, seed: int) -> np.ndarray:
    if targets.dtype.kind == "f":
        raise UserError(
            "data.shots needs classes, but the labels are regression targets. Use data.train_limit."
        )
    if (fewest := np.unique_counts(targets).counts.min()) < count:
        raise UserError(f"data.shots={count} is more than the smallest class has: {fewest:,}.")
    return splits.first_of_each(targets, count, (seed, _LIMITS))


def within_limits(
    where: np.ndarray, targets: np.ndarray, config: DataConfig, limited: tuple[str, ...] = SPLITS
) -> np.ndarray:
    """The rows that the limits of the `limited` splits keep."""
    kept = np.ones(len(where), bool)
    limits = {
        TRAIN: config.train_limit,
        VALIDATION: config.validation_limit,
        TEST: config.test_limit,
    }
    if config.shots and TRAIN in limited and len(rows := np.flatnonzero(where == TRAIN)):
        kept[rows] = False
        kept[rows[_shots(targets[rows], config.shots, config.seed)]] = True
    for name, limit in limits.items():
        rows = np.flatnonzero(where == name)
        if name not in limited or limit is None or limit >= len(rows):
            continue
        if name == TRAIN and targets.dtype.kind != "f" and limit < len(set(targets[rows])):
            raise UserError(f"data.train_limit={limit} is too few for one example of each class.")
        kept[rows] = False
        kept[rows[splits.subset(targets[rows], limit, (config.seed, _LIMITS))]] = True
    return np.flatnonzero(kept)
