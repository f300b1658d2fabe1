"""Recognising the examples that a model, or one that it began from, has learned from."""

from collections.abc import Sequence

import numpy as np

from research.data.dataset import Split
from research.data.decoding import digests_in
from research.data.stores import Originals
from research.data.view import View

# Digests, each lot with the view in which they were taken.
Seen = Sequence[tuple[View, np.ndarray]]
# A source's own splits may share a few images. More than this share is no accident of that kind.
MOST_SEEN = 0.05


def was_seen(seen: Seen, split: Split, view: View, originals: Originals | None) -> np.ndarray:
    """For each example of a split that is in this `view`."""
    found = np.zeros(len(split), bool)
    for earlier, digests in seen:
        own = split.digests
        if earlier != view and originals:
            own = digests_in(earlier, originals, split.rows)
        found |= np.isin(own, digests)
    return found


def is_familiar(seen: Seen, split: Split, view: View, originals: Originals | None) -> bool:
    """Whether more than `MOST_SEEN` of it was seen, to judge by a few of its examples."""
    return bool(was_seen(seen, split.spread(200), view, originals).mean() > MOST_SEEN)
