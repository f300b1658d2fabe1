import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from research import knn
from research.base.errors import UserError
from tests.helpers import true_distances

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((5, 4, 3), "f4"), RANDOM.standard_normal((7, 4, 3), "f4")


@pytest.mark.parametrize("metric", knn.METRICS)
class TestEachMetric:
    def test_matches_the_oracle_under_jit_and_vmap(self, metric):
        distances = functools.partial(knn.pairwise_distances, metric=metric)
        mapped = jax.vmap(lambda row: distances(row[None], B)[0])(A)
        for result in (distances(A, B), jax.jit(distances)(A, B), mapped):
            np.testing.assert_allclose(result, true_distances(B, A, metric).astype("f4"), rtol=1e-5)

    def test_gradient_matches_finite_differences(self, metric):
        direction = np.random.default_rng(1).standard_normal(A.shape)
        ahead, behind = (true_distances(A + h * direction, B, metric).sum() for h in (1e-7, -1e-7))
        gradient = jax.grad(lambda a: knn.pairwise_distances(a, B, metric).sum())(A)
        assert np.sum(gradient * direction) == pytest.approx((ahead - behind) / 2e-7, rel=1e-4)

    @pytest.mark.parametrize("value", [0.0, 3.0])
    def test_gradient_at_distance_zero_is_zero(self, metric, value):
        row = jnp.full((1, 4), value)
        gradient = jax.grad(lambda a: knn.pairwise_distances(a, row, metric).sum())(row)
        np.testing.assert_allclose(gradient, 0, atol=1e-7 if metric == "cosine" else 0)


@pytest.mark.parametrize("metric", ["l1", "l2"])
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.uint8([[0]]), np.uint8([[16], [3]]), [[16, 3]]),
        (np.float32([[10000]]), np.float32([[10002], [10000]]), [[2, 0]]),
        ([[1e8]], [[1e8 + 1], [1e8]], [[1, 0]]),
    ],
)
def test_no_wraparound_cancellation_or_narrowing(a, b, expected, metric):
    assert knn.pairwise_distances(a, b, metric).tolist() == expected


def test_large_images_do_not_overflow():
    black = np.zeros((1, 224, 224, 3), np.uint8)
    assert knn.pairwise_distances(black, black + 255)[0, 0] == pytest.approx(
        9_788_083_200**0.5, 1e-5
    )


def test_cosine_with_a_zero_vector_is_one():
    assert knn.pairwise_distances([[0, 0]], [[0, 0], [1, 2]], "cosine").tolist() == [[1, 1]]


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_cosine_does_not_depend_on_scale(size):
    rows = (size * np.eye(2)).astype(">f4")
    np.testing.assert_allclose(
        knn.pairwise_distances(rows, rows, "cosine"), 1 - np.eye(2), atol=1e-6
    )


def test_rows_of_different_shapes_are_refused():
    with pytest.raises(UserError, match=r"\(4, 3\).*\(3, 4\)"):
        knn.pairwise_distances(A, B.transpose(0, 2, 1))
