"""Seeded, stratified cuts and subsets, as pure functions of labels."""

import collections
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph


def strata(labels: np.ndarray) -> np.ndarray:
    """Class numbers as they are, or float targets in bins of 20 examples or more."""
    if labels.dtype.kind != "f":
        return labels
    bins = np.clip(len(labels) // 20, 1, 10)
    return np.argsort(np.argsort(labels, kind="stable")) * bins // len(labels)


def linked_units(digests: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A number per example, shared by all that duplicates or groups tie together."""
    content = np.unique(digests, return_inverse=True)[1]
    named = np.flatnonzero(groups != "")
    if len(named) == 0:
        return content
    group = len(content) + np.unique(groups[named], return_inverse=True)[1]
    size = group.max() + 1
    links = sparse.coo_array((np.ones(len(named)), (content[named], group)), (size, size))
    return csgraph.connected_components(links, directed=False)[1][content]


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
    members = collections.defaultdict(list)
    for unit, label in zip(units[order].tolist(), classes[order].tolist(), strict=True):
        members[unit].append(label)

    sizes = np.bincount(classes).tolist()
    filled = [[0] * len(sizes) for _ in shares]
    totals = [0] * len(shares)
    placed = {}
    for unit in sorted(members, key=lambda unit: -len(members[unit])):
        counts = collections.Counter(members[unit]).items()
        loads = [
            (sum(n * (held[c] + n / 2) / sizes[c] for c, n in counts) / share, total / share)
            for held, total, share in zip(filled, totals, shares, strict=True)
        ]
        opens_class = shares[0] != shares[-1] and not any(filled[0][c] for c, _ in counts)
        placed[unit] = part = 0 if opens_class else loads.index(min(loads))
        totals[part] += len(members[unit])
        for label, count in counts:
            filled[part][label] += count
    return np.array([placed[unit] for unit in units.tolist()])


def _shuffled_ranks(classes: np.ndarray, seed: Sequence[int]) -> np.ndarray:
    """Each example's place in a shuffle of its class, however the classes are interleaved."""
    # RandomState's stream is frozen, so splits outlast NumPy releases.
    random = np.random.RandomState(np.random.SeedSequence(seed).generate_state(4))
    ranks = np.empty(len(classes), np.int64)
    shuffles = [random.permutation(size) for size in np.bincount(classes)]
    ranks[np.argsort(classes, kind="stable")] = np.concatenate(shuffles)
    return ranks
