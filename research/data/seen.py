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
    """Whether each example of `split` was seen, or a copy of it or a member of its group was.

    Without `trust_names`, groups of the same name count only if some image was seen too: two data
    sets may well both have a patient 1.
    """
    found, groups = np.zeros(len(split), bool), split.group_ids()
    for examples in seen:
        digests = split.digests
        if examples.preprocessor != preprocessor and originals:
            digests = digests_in(examples.preprocessor, originals, split.rows)
        found |= np.isin(digests, examples.digests) | _has_near_copy(split.hashes, examples.details)
        if trust_names or found.any():
            found |= np.isin(groups, examples.details["group"]) & (groups != 0)
    return found | split.overlaps(split.take(found))


def is_familiar(
    seen: Seen, split: Split, preprocessor: Preprocessor, originals: Originals | None
) -> bool:
    """Whether more than `MOST_SEEN` of a sample of `split` was seen."""
    """Whether more than `MOST_SEEN` of it was seen, to judge by a few of its examples."""
    found = was_seen(seen, split.subsample(200), preprocessor, originals, trust_names=False)
    return bool(found.mean() > MOST_SEEN)


def _has_near_copy(hashes: copies.Hashes, details: np.ndarray) -> np.ndarray:
    """Whether each hash is a near-copy of a seen example. Each new one is its own class."""
    classes = np.concatenate([details["stratum"] + len(hashes), np.arange(len(hashes))])
    clusters = copies.find_clusters(np.concatenate([details["hash"], hashes]), classes)
    return np.isin(clusters[len(details) :], clusters[: len(details)])
