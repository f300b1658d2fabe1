"""Seeded, stratified cuts and subsets, as pure functions of labels."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from research.data.copies import connected


def strata(labels: np.ndarray) -> np.ndarray:
    """Class numbers as they are, or float targets in bins of 20 examples or more."""
    if labels.dtype.kind != "f":
        return labels
    bins = np.clip(len(labels) // 20, 1, 10)
    return np.argsort(np.argsort(labels, kind="stable")) * bins // len(labels)


def linked_units(copy_ids: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A number per example, shared by all that copies or groups tie together."""
    content = np.unique(copy_ids, return_inverse=True)[1]
    named = np.flatnonzero(groups != "")
    if len(named) == 0:
        return content
    group = len(content) + np.unique(groups[named], return_inverse=True)[1]
    return connected(int(group.max()) + 1, content[named], group)[content]


def subset(labels: np.ndarray, count: int, seed: Sequence[int]) -> np.ndarray:
    """`count` sorted positions, in the classes' proportions. Smaller subsets nest in larger.

    Every class gets one place before any gets a second.
    """
    classes = strata(labels)
    ranks = _shuffled_ranks(classes, seed)
    turn = np.where(ranks == 0, 0, (ranks + 0.5) / np.bincount(classes)[classes])
    return np.sort(np.lexsort((classes, turn))[:count])


def first_of_each(labels: np.ndarray, count: int, seed: Sequence[int]) -> np.ndarray:
    """The sorted positions of up to `count` examples of each class. Smaller sets nest in larger."""
    return np.flatnonzero(_shuffled_ranks(labels, seed) < count)


def partition(
    labels: np.ndarray, units: np.ndarray, shares: Sequence[float], seed: Sequence[int]
) -> np.ndarray:
    """A part number for each example, so that each class is divided in about these shares.

    A unit stays whole. Units are dealt largest first, each to the part that is furthest behind
    on its classes. A class's first example goes to part 0, if shares differ.
    """
    classes = strata(labels)
    order = np.lexsort((_shuffled_ranks(classes, seed), classes))
    dealer, parts = _Dealer(np.bincount(classes), np.array(shares)), np.empty(len(classes), int)
    alone = np.bincount(units)[units[order]] == 1
    members = collections.defaultdict(list)
    for unit, row in zip(units[order[~alone]].tolist(), order[~alone].tolist(), strict=True):
        members[unit].append(row)
    for rows in sorted(members.values(), key=len, reverse=True):
        parts[rows] = dealer.unit(classes[rows].tolist())
    singles = order[alone]
    for own in np.split(singles, np.unique(classes[singles], return_index=True)[1])[1:]:
        parts[own] = dealer.singles(classes[own[0]], len(own))
    return parts


class _Dealer:
    """A part's load is how full of a class it would be, and then how full in all."""

    def __init__(self, sizes: np.ndarray, shares: np.ndarray) -> None:
        self._sizes, self._shares = sizes, shares
        self._held, self._totals = np.zeros((len(sizes), len(shares))), np.zeros(len(shares))

    def unit(self, labels: list[int]) -> int:
        counts = collections.Counter(labels)
        loads = sum(n * (self._held[c] + n / 2) / self._sizes[c] for c, n in counts.items())
        order = np.lexsort((self._totals / self._shares, loads / self._shares))
        part = 0 if self._opens(counts) else int(order[0])
        self._totals[part] += len(labels)
        for label, count in counts.items():
            self._held[label, part] += count
        return part

    def singles(self, label: int, count: int) -> np.ndarray:
        """As `unit` for each in turn. A part's loads only rise, so it is a merge of their lists."""
        taken = np.arange(count)[:, None]
        loads = (self._held[label] + taken + 0.5) / self._sizes[label] / self._shares
        loads[0, 0] *= not self._opens([label])
        totals = (self._totals + taken) / self._shares
        parts = np.lexsort((totals.T.ravel(), loads.T.ravel()))[:count] // count
        self._totals += np.bincount(parts, minlength=len(self._shares))
        return parts

    def _opens(self, labels: Iterable[int]) -> bool:
        return self._shares[0] != self._shares[-1] and not any(self._held[c, 0] for c in labels)


def _shuffled_ranks(classes: np.ndarray, seed: Sequence[int]) -> np.ndarray:
    """Each example's place in a shuffle of its class, however the classes are interleaved."""
    # RandomState's stream is frozen, so splits outlast NumPy releases.
    random = np.random.RandomState(np.random.SeedSequence(seed).generate_state(4))
    ranks = np.empty(len(classes), np.int64)
    shuffles = [random.permutation(size) for size in np.bincount(classes)]
    ranks[np.argsort(classes, kind="stable")] = np.concatenate(shuffles)
    return ranks
