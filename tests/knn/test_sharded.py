"""The accelerators' search, on simulated devices."""

import jax
import numpy as np
import pytest

from research.base import devices
from research.knn import sharded
from research.knn.index import Index
from tests.helpers import run_python, true_neighbors

pytestmark = pytest.mark.usefixtures("hasty")
RNG = np.random.default_rng(0)
ROWS = {
    "pixels": RNG.integers(0, 256, (720, 40), np.uint8),
    "ties": RNG.integers(0, 2, (720, 5), np.uint8),
    "floats": RNG.normal(size=(720, 40)).astype(np.float32),
    "two far clumps": 1e8 * RNG.integers(0, 2, (720, 1)) + RNG.normal(size=(720, 40)),
}


def check(rows, k, metric):
    found = Index(rows[20:], metric, mesh=devices.local_mesh()).search(rows[:20], k)
    distances, indices = true_neighbors(rows[20:], rows[:20], k, metric)
    np.testing.assert_allclose(found.distances, distances, rtol=1e-6, atol=1e-9)
    if metric != "cosine":  # The oracle breaks its equal angles by rounding.
        np.testing.assert_array_equal(found.indices, indices)


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
@pytest.mark.parametrize("kind", ROWS)
def test_neighbours_are_those_of_exact_arithmetic(kind, metric):
    check(ROWS[kind], 5, metric)


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
def test_ordinary_floats_are_settled_on_the_devices_and_clumps_are_not(metric):
    for kind, expected in (("floats", 0), ("two far clumps", 20)):
        index = Index(ROWS[kind][20:], metric, mesh=devices.local_mesh())
        unsettled = index._sharded.search(ROWS[kind][:20], 5, lambda _: None)[1]
        assert (len(unsettled) > 0) == (expected > 0)


@pytest.mark.parametrize(("kind", "k"), [("ties", 300), ("floats", 3)])
def test_rows_that_do_not_fit_are_streamed(kind, k, monkeypatch):
    monkeypatch.setattr(sharded, "free_bytes", lambda _: 4 * 150 * ROWS[kind][0].nbytes)
    monkeypatch.setattr(sharded, "_TILE", 128)
    monkeypatch.setattr(sharded, "_BLOCK", 16)
    check(ROWS[kind], k, "l2")


@pytest.mark.parametrize("features", [33_000, 40_000])
def test_black_against_white_does_not_overflow(features):
    rows = np.full((22, features), 255, np.uint8)
    rows[:20], rows[21, 0] = 0, 254
    check(rows, 2, "l2")


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("l1", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_an_accelerators_search_lowers_with_exact_arithmetic(platform, l1, dtype, monkeypatch):
    calls, kernel = [], sharded.nearest_on_devices
    monkeypatch.setattr(devices, "on_cpu", lambda: False)

    def lower(*arguments):
        calls.append(jax.export.export(kernel, platforms=[platform])(*arguments))
        raise StopIteration

    monkeypatch.setattr(sharded, "nearest_on_devices", lower)
    rows = ROWS["pixels"].astype(dtype)
    with pytest.raises(RuntimeError, match="StopIteration"):
        Index(rows, "l1" if l1 else "l2").search(rows[:3])
    (exported,) = calls
    text = exported.mlir_module()
    assert (exported.platforms, exported.nr_devices) == ((platform,), 2)
    assert exported.out_avals[0].dtype == (np.int32 if dtype == np.uint8 else np.float32)
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert len(products) == (not l1)
    assert all(("xi8>" if dtype == np.uint8 else "HIGHEST") in line for line in products)


@pytest.mark.slow
def test_eight_devices_give_one_devices_neighbours():
    code = (
        "from tests.knn.test_sharded import *\n"
        "assert jax.device_count() == 8\n"
        "for rows in ROWS.values():\n"
        "    for metric in ('l1', 'l2', 'cosine'):\n"
        "        found = [Index(rows, metric, mesh=mesh).search(rows[:50], 7)\n"
        "                 for mesh in (None, devices.local_mesh())]\n"
        "        np.testing.assert_array_equal(*found)"
    )
    done = run_python("-c", code, JAX_NUM_CPU_DEVICES="8")
    assert done.returncode == 0, done.stderr
