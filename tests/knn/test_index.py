import pickle
import tracemalloc

import numpy as np
import pytest

from research import knn
from research.base.errors import UserError
from research.knn import index
from research.knn.exact import ExactRows
from research.knn.filters.cascade import FilterCascade
from tests.helpers import true_distances, true_neighbors


def assert_exact(train, queries, k, metric, checked=slice(None)):
    found = knn.search(train, queries, k, metric)
    distances, indices = true_neighbors(train, queries[checked], k, metric)
    np.testing.assert_array_equal(found.indices[checked], indices)
    np.testing.assert_allclose(found.distances[checked], distances, rtol=1e-10, atol=1e-11)


@pytest.fixture(params=["direct", "filtered"])
def search(request, monkeypatch):
    """Small cases would never reach a filter, so each is also forced through one."""
    if request.param == "filtered":
        monkeypatch.setattr(index, "_FEW_PAIRS", 0)
        monkeypatch.setattr(index, "BUILD_COST", 0)
    return knn.search


@pytest.fixture
def pairs_measured(monkeypatch):
    counts, original = [], ExactRows._sums

    def counting(self, queries, query, row):
        counts.append(len(query))
        return original(self, queries, query, row)

    monkeypatch.setattr(ExactRows, "_sums", counting)
    return counts


@pytest.mark.parametrize("metric", ["l1", "l2"])
class TestHardCases:
    def test_uint8_does_not_wrap_around(self, search, metric):
        found = search(np.uint8([[16], [3]]), np.uint8([[0]]), 2, metric)
        assert (found.indices.tolist(), found.distances.tolist()) == ([[1, 0]], [[3, 16]])

    @pytest.mark.parametrize("batch", [1, 300])
    def test_large_floats_do_not_cancel(self, search, metric, batch):
        train = np.float32([[10002], [10001], [10000]])
        found = search(train, np.full((batch, 1), 10000, np.float32), 3, metric)
        assert found.indices.tolist() == [[2, 1, 0]] * batch
        assert found.distances.tolist() == [[0, 1, 2]] * batch

    def test_one_grey_level_decides_between_distant_images(self, search, metric):
        train = np.full((2, 32, 32, 3), 255, np.uint8)
        train[:, -1, -1, -1] = 1, 0
        assert search(train, np.zeros_like(train[:1]), 1, metric).indices.tolist() == [[1]]

    def test_large_images_do_not_overflow(self, search, metric):
        train = np.full((2, 224, 224, 3), 255, np.uint8)
        train[1, 0, 0, 0] = 254
        found = search(train, np.zeros_like(train[:1]), 2, metric)
        assert found.indices.tolist() == [[1, 0]]
        assert found.distances[0, 1] == (38_384_640 if metric == "l1" else 9_788_083_200**0.5)

    def test_float64_is_not_narrowed(self, search, metric):
        found = search([[1e8 + 1], [1e8]], [[1e8]], 2, metric)
        assert (found.indices.tolist(), found.distances.tolist()) == ([[1, 0]], [[0, 1]])

    @pytest.mark.parametrize("chunk", [1, 2, 3])
    def test_equal_distances_go_to_the_lower_row(self, search, metric, chunk, monkeypatch):
        monkeypatch.setattr(index, "_CHUNK", chunk)
        assert search([[1, 0], [0, 1], [-1, 0]], [[0, 0]], 2, metric).indices.tolist() == [[0, 1]]


def test_cosine_is_exactly_0_for_parallel_rows_and_1_for_zero_or_orthogonal_ones(search):
    train = np.float32([[0, 0, 7], [0, 0, 0], [9, 3, 0], [3, 1, 0], [21, 7, 0], [-1, 3, 5]])
    found = search(train, np.float32([[6, 2, 0], [0, 0, 0]]), 6, "cosine")
    assert found.indices.tolist() == [[2, 3, 4, 0, 1, 5], [0, 1, 2, 3, 4, 5]]
    assert found.distances.tolist() == [[0, 0, 0, 1, 1, 1], [1] * 6]


def test_parallel_float64_rows_always_tie(search):
    random = np.random.default_rng(0)
    train = np.arange(1, 30)[:, None] * random.integers(1, 9, 3)
    assert np.all(
        search(train, random.integers(0, 9, (2000, 3)), 29, "cosine").indices == range(29)
    )


def test_the_smallest_float32_values_are_not_taken_for_zero(search):
    found = search(np.float32([[3e-39], [1e-39]]), np.float32([[0]]), 2, "l1")
    assert found.indices.tolist() == [[1, 0]]


def test_cosine_resolves_tiny_angles(search):
    found = search(np.float32([[1, 2e-9], [1, 1e-9]]), np.float32([[1, 0]]), 2, "cosine")
    assert found.indices.tolist() == [[1, 0]]
    np.testing.assert_allclose(found.distances, [[5e-19, 2e-18]], rtol=1e-2)


@pytest.mark.parametrize("metric", knn.METRICS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_real_images_are_exact_while_most_rows_are_pruned(sample, metric, dtype, pairs_measured):
    train, queries = sample.train.load().astype(dtype), sample.test.load()[:300].astype(dtype)
    assert_exact(train, queries, 5, metric, checked=slice(None, None, 10))
    assert sum(pairs_measured) < 0.06 * len(train) * len(queries)


def adversarial_rows(kind, random, count):
    """Rows whose neighbours a sketch, 8-bit codes or float32 products cannot tell apart."""
    noise = random.standard_normal((count, 128))
    if kind == "equal sums":  # Neighbouring features cancel, so every group has one sum.
        half = random.integers(0, 256, (count, 64), np.uint8)
        return np.stack([half, 255 - half], axis=2).reshape(count, -1)
    if kind == "ties":
        return (random.random((count, 128)) < 0.02).astype(np.uint8)
    if kind == "identical":
        return np.full((count, 128), 7, np.uint8)
    if kind == "tight clusters":
        return (1000 * random.standard_normal((4, 128))[np.arange(count) % 4] + noise / 100).astype(
            "f4"
        )
    if kind == "below float32":
        return 1e8 * (np.arange(count) % 2)[:, None] + noise / 1000
    if kind == "uneven features":
        return (noise * np.logspace(-6, 6, 128)).astype("f4")
    if kind == "outliers":
        return (noise * np.where(np.arange(count) % 97 == 0, 1e30, 1)[:, None]).astype("f4")
    return noise * {"tiny": 1e-100, "huge": 1e100}[kind]


KINDS = ["equal sums", "ties", "identical", "tight clusters", "below float32", "uneven features"]


@pytest.mark.parametrize("metric", knn.METRICS)
@pytest.mark.parametrize("kind", [*KINDS, "outliers", "tiny", "huge"])
def test_rows_that_defeat_pruning_give_what_measuring_every_pair_does(kind, metric, monkeypatch):
    rows = adversarial_rows(kind, np.random.default_rng(0), 2100 + 300)
    train, queries = rows[:2100], rows[2100:]
    found = knn.search(train, queries, 5, metric)
    monkeypatch.setattr(FilterCascade, "stages", lambda *_: [])
    np.testing.assert_array_equal(found, knn.search(train, queries, 5, metric))
    truth = np.sort(true_distances(train, queries[:8], metric), axis=1)[:, :5].astype(float)
    tolerance = 1e-11 if metric == "cosine" else 0
    np.testing.assert_allclose(found.distances[:8], truth, rtol=1e-10, atol=tolerance)


@pytest.mark.parametrize("metric", ["l1", "l2"])
def test_a_failing_sketch_gives_way_to_a_finer_filter(sample, metric, pairs_measured):
    noise = np.random.default_rng(0).integers(0, 256, (256, 28, 28, 1), np.uint8)
    assert_exact(sample.train.load(), noise, 5, metric, checked=slice(8))
    assert sum(pairs_measured) < 0.06 * len(sample.train) * len(noise)


@pytest.mark.parametrize("count", [1000, 4000])
def test_binary_images_are_pruned_like_bright_ones(sample, count, pairs_measured):
    train, queries = sample.train.load()[:count] > 127, sample.test.load() > 127
    assert_exact(train, queries, 5, "l2", checked=slice(8))
    assert sum(pairs_measured) < 0.06 * len(train) * len(queries)


@pytest.mark.parametrize("seed", range(24))
def test_any_shape_type_and_tiling_matches_the_oracle(seed, monkeypatch):
    random = np.random.default_rng(seed)
    count, width = random.integers(1, 700), random.choice([2, 5, 64, 65, 131, 300, 4100])
    monkeypatch.setattr(index, "_CHUNK", random.choice([50, 333, 2**16]))
    monkeypatch.setattr(index, "_BLOCK", random.choice([16, 128]))
    types = random.choice(["u1", "u1", "u1", "i1", "u2", "i8", "f2", "f4", "f8"], 2)
    train, queries = (
        (random.random((rows, width)) * 120 + 1).astype(dtype)
        for rows, dtype in zip((count, random.integers(1, 40)), types, strict=True)
    )
    metric = knn.METRICS[seed % (3 if width > 2 else 2)]
    assert_exact(train, queries, random.choice([1, min(7, count), count]), metric)


def test_shards_merge_to_the_whole_search():
    rows = np.random.default_rng(0).integers(0, 3, (120, 6), np.uint8)
    found = index.search_shards([rows[:3], rows[3:50], rows[50:100]], rows[100:], 9, "l2")
    np.testing.assert_array_equal(found, true_neighbors(rows[:100], rows[100:], 9, "l2"))


def test_memory_does_not_grow_with_queries_times_rows():
    rows = np.random.default_rng(0).integers(0, 256, (30_000, 8), np.uint8)
    knn.search(rows, rows[:256], 1)
    tracemalloc.start()
    knn.search(rows, rows, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) ** 2 / 8


def test_an_index_is_unmoved_by_edits_to_its_input_and_by_pickling():
    buffer = np.zeros(64 * 65, np.uint8)
    train = buffer[-buffer.ctypes.data % 64 :][: 64 * 64].reshape(64, 64)  # JAX could alias this.
    train[:] = np.arange(64)[:, None]
    queries, built = train[[9]], knn.Index(train, "l1")
    train[:] = 0
    for each in (built, pickle.loads(pickle.dumps(built))):
        assert each.search(queries, 3).indices.tolist() == [[9, 8, 10]]


ROWS = np.ones((4, 6))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ROWS[:0], ROWS), "train is empty"),
        ((ROWS, []), "queries is empty"),
        ((ROWS, ROWS[0]), "one row per example"),
        ((ROWS, ROWS[:, :5]), r"shape \(6,\), but rows of queries have \(5,\)"),
        ((ROWS.reshape(4, 2, 3), ROWS.reshape(4, 3, 2)), r"\(2, 3\).*\(3, 2\)"),
        (([[1, 2], [3]], ROWS), "differ in shape"),
        (([["a"]], ROWS), "real numbers"),
        ((ROWS * [[1], [1], [1], [np.nan]], ROWS), "train row 3 holds NaN"),
        ((ROWS, ROWS * [[1], [-np.inf], [1], [1]]), "queries row 1 holds NaN or infinity"),
        ((ROWS * 1e200, ROWS), "train row 0 holds a value beyond"),
        (([[2**53 + 1]], [[0]]), "beyond"),
        ((ROWS, ROWS, 0), "at least 1"),
        ((ROWS, ROWS, 1.5), "whole number"),
        ((ROWS, ROWS, 5), "k=5 is more than the 4 training rows"),
        ((ROWS, ROWS, 1, "cosin"), "Did you mean 'cosine'"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    with pytest.raises(UserError, match=message):
        knn.search(*arguments, **({"k": 1} if len(arguments) == 2 else {}))
