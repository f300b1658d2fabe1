"""What every source reader returns: the examples, before any is decoded."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import xxhash

from research.base import log
from research.base.errors import UserError, listing

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
FOLDER = "folder"  # As data.label_column, it takes labels from the names of folders.
_MOST_STRAYS = 0.1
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


def splits_in_paths(paths: Sequence[str], first_depth: int = 0) -> list[str] | None:
    """Each file's split, if they lie under split folders at one depth, as in `cat/train/1.jpg`.

    A few stray files outside those folders get "". With many, the layout is refused as unclear.
    """
    folders = [path.split("/")[:-1] for path in paths]
    for depth in range(first_depth, max(map(len, folders))):
        found = [split_named(parts[depth]) or "" if depth < len(parts) else "" for parts in folders]
        if not {TRAIN} < set(found) - {""}:
            continue
        strays = [path for path, split in zip(paths, found, strict=True) if not split]
        if len(strays) > max(1, _MOST_STRAYS * len(paths)):
            raise UserError(
                f"Some images are in split folders, as {paths[found.index(TRAIN)]} is, but "
                f"{len(strays):,} are not, such as {strays[0]}. Move those into a split, or set "
                "data.split_column=off to ignore the split folders."
            )
        if strays:
            log.warning(f"Left out images that are in no split folder: {listing(strays, 3)}.")
        return found
    return None


class EncodedImages(Protocol):
    """Image files, by number."""

    def __getitem__(self, number: int) -> str | bytes:
        """A file's path, or its content."""

    def stamp(self, numbers: np.ndarray) -> str:
        """Text that changes whenever one of these images does."""


@dataclasses.dataclass(frozen=True)
class Manifest:
    """A table with a row per example. Every array but `inputs` is one of its columns."""

    inputs: np.ndarray | EncodedImages
    numbers: np.ndarray  # Where each example is in `inputs`.
    names: np.ndarray  # As in predictions.csv.
    labels: np.ndarray  # Class names, "" if hidden; or float targets, NaN if hidden.
    splits: np.ndarray
    groups: np.ndarray  # "" for none.
    class_order: Sequence[str] = ()  # If the source has its own.
    label_column: str = ""  # The header that the labels are under, or FOLDER, if they have either.
    group_column: str = ""  # Likewise for the groups.

    @classmethod
    def of(
        cls,
        inputs: np.ndarray | EncodedImages,
        names: Sequence[str],
        labels: Sequence[str] | np.ndarray,
        splits: Sequence[str],
        groups: Sequence[str] | None = None,
        class_order: Sequence[str] = (),
        **headers: str,
    ) -> Self:
        labels = labels if isinstance(labels, np.ndarray) else np.array(labels, object)
        groups = [""] * len(names) if groups is None else groups
        texts = [np.array(column, object) for column in (names, splits, groups)]
        numbers = np.arange(len(names))
        return cls(inputs, numbers, texts[0], labels, texts[1], texts[2], class_order, **headers)

    @classmethod
    def of_arrays(
        cls,
        inputs: Mapping[str, np.ndarray],
        labels: Sequence[str] | np.ndarray,
        groups: Sequence[str] | None = None,
        class_order: Sequence[str] = (),
        **headers: str,
    ) -> Self:
        """From an array for each split, and columns that run through them in the same order."""
        shapes = {split: array.shape[1:] for split, array in inputs.items()}
        if len(set(shapes.values())) > 1:
            found = " and ".join(f"{shape} in {split}" for split, shape in shapes.items())
            raise UserError(f"The examples differ in shape: {found}.")
        names, splits = numbered({split: len(array) for split, array in inputs.items()})
        joined = np.concatenate(list(inputs.values()))
        return cls.of(joined, names, labels, splits, groups, class_order, **headers)

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: np.ndarray) -> Self:
        columns = ("numbers", "names", "labels", "splits", "groups")
        return dataclasses.replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def in_splits(self) -> Self:
        """Without the strays that `splits_in_paths` gave no split."""
        return self.take(np.flatnonzero(self.splits != ""))

    @property
    def has_classes(self) -> bool:
        return self.labels.dtype == object

    def identity(self) -> str:
        """A quick hash of every name and label, and of a few examples before any resizing."""
        text = "\0".join([*self.names, *map(str, self.labels.tolist())])
        digest = xxhash.xxh3_64(text.encode(errors="surrogatepass"))
        for number in self.numbers[:: max(len(self) // 64, 8)]:
            example = self.inputs[number]
            with contextlib.suppress(OSError):  # Decoding will name it.
                digest.update(
                    Path(example).read_bytes()
                    if isinstance(example, str)
                    else memoryview(example).tobytes()
                )
        return digest.hexdigest()


def numbered(counts: Mapping[str, int]) -> tuple[list[str], list[str]]:
    """Names like `test/17`, and splits, for examples that have no file names."""
    names = [f"{split}/{i}" for split, count in counts.items() for i in range(count)]
    return names, [split for split, count in counts.items() for _ in range(count)]
