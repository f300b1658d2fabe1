"""Recognising the examples that a model, or one that it began from, has learned from."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from research.data import copies, splits
from research.data.dataset import Dataset
from research.data.decoding import digests_in
from research.data.preprocessor import Preprocessor
from research.data.split import Split
from research.data.stores import Originals

# A source's own splits may share a few images. More than this share is no accident of that kind.
MOST_SEEN = 0.05
DETAILS = np.dtype([("hash", "<u8", copies.WORDS), ("group", "<u8"), ("stratum", "<i4")])


class SeenExamples(NamedTuple):
    """The examples that one run learned from or chose by."""

    preprocessor: Preprocessor  # In which the digests were taken.
    digests: np.ndarray
    details: np.ndarray  # Of type DETAILS. They are zeros where format 1 kept none.
    group_column: str = ""

    @classmethod
    def of(cls, data: Dataset) -> Self:
        used = Split.joined([split for split in (data.train, data.validation) if split is not None])
        details = np.zeros(len(used), DETAILS)
        details["group"], details["stratum"] = used.group_ids(), splits.strata(used.labels)
        if data.config.near_copies:
            details["hash"] = used.hashes
        return cls(data.preprocessor, used.digests, details, data.group_column)


Seen = Sequence[SeenExamples]


def was_seen(
    seen: Seen,
    split: Split,
    preprocessor: Preprocessor,
    originals: Originals | None,
    trust_names: bool = True,
) -> np.ndarray:
    """Whether each example of a split in this `view` was seen, or a copy or group member of it was.

    Without `trust_names`, groups of the same name count only if some image was seen too: two data
    sets may well both have a patient 1.
    """
    found, groups = np.zeros(len(split), bool), split.group_ids()
    for lot in seen:
        digests = split.digests
        if lot.preprocessor != preprocessor and originals:
            digests = digests_in(lot.preprocessor, originals, split.rows)
        found |= np.isin(digests, lot.digests) | _has_near_copy(split.hashes, lot.details)
        if trust_names or found.any():
            found |= np.isin(groups, lot.details["group"]) & (groups != 0)
    return found | split.overlaps(split.take(found))


def is_familiar(
    seen: Seen, split: Split, preprocessor: Preprocessor, originals: Originals | None
) -> bool:
    """Whether more than `MOST_SEEN` of it was seen, to judge by a few of its examples."""
    found = was_seen(seen, split.subsample(200), preprocessor, originals, trust_names=False)
    return bool(found.mean() > MOST_SEEN)


def _has_near_copy(hashes: copies.Hashes, details: np.ndarray) -> np.ndarray:
    """Only the seen examples' classes decide what is a look-alike, so each new one has its own."""
    classes = np.concatenate([details["stratum"] + len(hashes), np.arange(len(hashes))])
    clusters = copies.find_clusters(np.concatenate([details["hash"], hashes]), classes)
    return np.isin(clusters[len(details) :], clusters[: len(details)])
