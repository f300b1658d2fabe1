"""The promise that exactness rests on, checked for every pair and not just for neighbours."""

import numpy as np
import pytest

from research.knn.filters.base import compact
from research.knn.filters.products import Points, ProductFilter
from research.knn.filters.sums import SumFilter, group_features
from tests.helpers import true_distances

COUNT, WIDTH = 96, 136


def rows_of(kind, random):
    # Rank 4, so that a projection loses nothing and only the margins keep the promise.
    smooth = random.random((COUNT, 4)) @ np.repeat(np.eye(4), WIDTH // 4, axis=1)
    two_places = np.arange(COUNT)[:, None] % 2
    return {
        "pixels": (smooth * 255).astype("u1"),
        "dim pixels": (smooth * 5).astype("u1"),
        "floats": smooth.astype("f4"),
        "noise": random.standard_normal((COUNT, WIDTH), "f4"),
        "far apart": (smooth + 3e3 * two_places).astype("f4"),
        "beyond float32": smooth + 1e9 * two_places,
        "outliers": (smooth * 10.0 ** (35 * (np.arange(COUNT)[:, None] % 19 == 0))).astype("f4"),
        "tiny": smooth * 1e-120,
    }[kind]


def build(name, train):
    if name.startswith("sums"):
        return SumFilter([train], int(name[-1]))
    axes = np.repeat(np.eye(4, dtype="f4"), WIDTH // 4, axis=0) / np.float32(
        (WIDTH / 4) ** 0.5 + 1e-6
    )
    points = Points(train, name.endswith("cosine"), "int8" in name)
    return ProductFilter([train], points, axes if "axes" in name else None, "int8" in name)


@pytest.mark.parametrize("name", ["sums 1", "sums 8", "axes", "int8", "float32", "int8 cosine"])
@pytest.mark.parametrize(
    ("rows", "queries"),
    [
        *((k, k) for k in ("pixels", "dim pixels", "floats", "noise", "far apart", "tiny")),
        *((k, k) for k in ("beyond float32", "outliers")),
        ("pixels", "far apart"),
        ("dim pixels", "pixels"),
        ("floats", "outliers"),
        ("tiny", "pixels"),
    ],
)
def test_a_row_scores_within_the_limit_for_its_own_distance(name, rows, queries):
    random = np.random.default_rng(0)
    train, queries = rows_of(rows, random), rows_of(queries, random)[:32]
    if name.endswith("cosine"):
        radii = np.sqrt(2 * true_distances(train, queries, "cosine").clip(0))
    else:
        radii = true_distances(train, queries, "l1" if name.startswith("sums") else "l2")
    query_bounds = build(name, train).bounds_for(queries)
    limits = np.array([query_bounds.limits(radius.astype(float)) for radius in radii.T])
    assert np.all(np.asarray(query_bounds.scores(0))[:COUNT] <= limits)


@pytest.mark.parametrize("name", ["sums 1", "sums 8", "axes", "int8", "float32"])
def test_limits_are_tight_enough_to_prune(name):
    random = np.random.default_rng(0)
    train, queries = rows_of("floats", random), rows_of("floats", random)[:32]
    radii = true_distances(train, queries, "l1" if name.startswith("sums") else "l2").min(axis=1)
    query_bounds = build(name, train).bounds_for(queries)
    assert (
        np.mean(
            np.asarray(query_bounds.scores(0))[:COUNT] <= query_bounds.limits(radii.astype(float))
        )
        < 0.03
    )


def test_compact_scores_keep_their_order_and_three_digits():
    scores = np.concatenate([[-np.inf, -1, 0], np.logspace(-12, 14, 5000), [np.inf]])
    codes = compact(scores).astype(int)
    assert np.all(np.diff(codes) >= 0)
    assert codes[-1] < 2**16 - 1  # The search adds one.
    assert np.all(np.diff(codes[(scores > 1e-7) & (scores < 1e11)]) > 0)


def test_features_are_grouped_with_their_copies_and_each_only_once():
    random = np.random.default_rng(0)
    source = random.permutation(np.repeat(np.arange(10), 4))
    groups = group_features(random.random((200, 10))[:, source] + random.random((200, 40)) / 50, 4)
    assert sorted(groups.ravel()) == list(range(40))
    assert np.all(source[groups] == source[groups[:, :1]])
