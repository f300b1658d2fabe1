"""What every source reader returns: the examples, before any is decoded."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Protocol, Self

import numpy as np

from research.base.errors import UserError

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "t10k"), TEST),
}


def words(name: str) -> list[str]:
    """`trainLabels`, `Train labels` and `train_labels` are all ["train", "labels"]."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@functools.lru_cache(1024)  # A table asks about the same few names on every row.
def split_named(name: str) -> str | None:
    """The one split that a name like `Valid`, `seg_test` or `trainset2` mentions."""
    stems = (re.sub(r"(set|data|images|labels)?\d*$", "", word) for word in words(name))
    found = {_SPLIT_WORDS.get(stem) for stem in stems} - {None}
    return found.pop() if len(found) == 1 else None


def splits_in_paths(paths: Sequence[str]) -> list[str] | None:
    """Each file's split, if all lie under split folders at one depth, as in `cat/train/1.jpg`."""
    folders = [path.split("/")[:-1] for path in paths]
    for depth in range(min(map(len, folders))):
        named = {name: split_named(name) or "" for name in {parts[depth] for parts in folders}}
        if all(named.values()) and {TRAIN} < set(named.values()):
            return [named[parts[depth]] for parts in folders]
    return None


class EncodedImages(Protocol):
    """Image files, by number."""

    def __getitem__(self, number: int) -> str | bytes:
        """A file's path, or its content."""

    def stamp(self, numbers: np.ndarray) -> str:
        """Text that changes whenever one of these images does."""


@dataclasses.dataclass(frozen=True)
class Listing:
    """A table with a row per example. Every array but `inputs` is one of its columns."""

    inputs: np.ndarray | EncodedImages
    numbers: np.ndarray  # Where each example is in `inputs`.
    names: np.ndarray  # As in predictions.csv.
    labels: np.ndarray  # Class names, "" if hidden; or float targets, NaN if hidden.
    splits: np.ndarray
    groups: np.ndarray  # "" for none.
    class_order: Sequence[str] = ()  # If the source has its own.

    @classmethod
    def of(
        cls,
        inputs: np.ndarray | EncodedImages,
        names: Sequence[str],
        labels: Sequence[str] | np.ndarray,
        splits: Sequence[str],
        groups: Sequence[str] | None = None,
        class_order: Sequence[str] = (),
    ) -> Self:
        labels = labels if isinstance(labels, np.ndarray) else np.array(labels, object)
        groups = [""] * len(names) if groups is None else groups
        texts = [np.array(column, object) for column in (names, splits, groups)]
        return cls(inputs, np.arange(len(names)), texts[0], labels, texts[1], texts[2], class_order)

    @classmethod
    def of_arrays(
        cls,
        inputs: Mapping[str, np.ndarray],
        labels: Sequence[str] | np.ndarray,
        groups: Sequence[str] | None = None,
        class_order: Sequence[str] = (),
    ) -> Self:
        """From an array for each split, and columns that run through them in the same order."""
        shapes = {split: array.shape[1:] for split, array in inputs.items()}
        if len(set(shapes.values())) > 1:
            found = " and ".join(f"{shape} in {split}" for split, shape in shapes.items())
            raise UserError(f"The examples differ in shape: {found}.")
        names, splits = numbered({split: len(array) for split, array in inputs.items()})
        joined = np.concatenate(list(inputs.values()))
        return cls.of(joined, names, labels, splits, groups, class_order)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: np.ndarray) -> Self:
        columns = ("numbers", "names", "labels", "splits", "groups")
        return dataclasses.replace(self, **{name: getattr(self, name)[rows] for name in columns})

    @property
    def has_classes(self) -> bool:
        return self.labels.dtype == object


def numbered(counts: Mapping[str, int]) -> tuple[list[str], list[str]]:
    """Names like `test/17`, and splits, for examples that have no file names."""
    names = [f"{split}/{i}" for split, count in counts.items() for i in range(count)]
    return names, [split for split, count in counts.items() for _ in range(count)]
