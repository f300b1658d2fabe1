import numpy as np
import pytest

from research.data.splits import linked_units, partition, subset


def random_labels(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 60, random.integers(2, 9))
    return random.permutation(np.repeat(np.arange(len(sizes)), sizes))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("shares", [[0.8, 0.2], [0.2] * 5])
def test_each_class_is_divided_in_the_shares_to_within_one(seed, shares):
    labels = random_labels(seed)
    parts = partition(labels, np.arange(len(labels)), shares, [seed])
    for label in range(labels.max() + 1):
        counts = np.bincount(parts[labels == label], minlength=len(shares))
        assert np.abs(counts - counts.sum() * np.array(shares)).max() < 1
    if len(shares) == 5:
        assert np.ptp(np.bincount(parts)) <= 1


@pytest.mark.parametrize("seed", range(20))
def test_units_stay_whole_and_every_class_stays_in_training(seed):
    labels = random_labels(seed)
    units = np.random.default_rng(seed).integers(0, len(labels) // 3, len(labels))
    parts = partition(labels, units, [0.8, 0.2], [seed])
    assert not set(units[parts == 0]) & set(units[parts == 1])
    assert set(labels[parts == 0]) == set(labels)
    assert 0.08 < parts.mean() < 0.32


def test_a_cut_is_fixed_by_its_seed_from_release_to_release():
    labels, units = np.arange(20) % 2, np.arange(20)
    assert np.flatnonzero(partition(labels, units, [0.8, 0.2], [0])).tolist() == [4, 9, 11, 16]
    assert np.flatnonzero(partition(labels, units, [0.8, 0.2], [1])).tolist() != [4, 9, 11, 16]


def test_float_targets_are_stratified_by_quantile():
    targets = np.random.default_rng(0).permutation(400) / 7
    held_out = targets[partition(targets, np.arange(400), [0.75, 0.25], [0]) == 1]
    assert np.bincount((held_out * 7).round().astype(int) // 40).tolist() == [10] * 10


@pytest.mark.parametrize("seed", range(20))
def test_subsets_are_stratified_and_nested(seed):
    labels = random_labels(seed)
    small, large = (subset(labels, count, [seed]) for count in (labels.max() + 1, len(labels) // 2))
    assert sorted(labels[small]) == list(range(labels.max() + 1))
    assert set(small) <= set(large)
    assert len(set(large)) == len(labels) // 2
    assert np.abs(np.bincount(labels[large]) - np.bincount(labels) / 2).max() <= 1.5


def test_duplicates_and_groups_chain_together():
    units = linked_units(np.array(list("abbcd"), "S1"), np.array(["p", "p", "q", "q", ""], object))
    assert len(set(units[:4])) == 1
    assert units[4] != units[0]


def test_groups_that_tie_keep_the_split_that_stored_runs_have():
    labels, units = np.arange(36) % 4, np.arange(36) * 7 // 3 % 36 // 7
    parts = partition(labels, units, [1.0, 1.0], [0])
    assert "".join(map(str, parts)) == "000111000111111000011100011111100011"
