import jax
import numpy as np
import pytest

from research.knn import VOTES, class_probabilities
from research.knn.votes import predict_classes, vote_shares


def shares(distances, labels, vote, temperature=0.07, k=None):
    return next(
        vote_shares(np.array([distances], float), np.array([labels]), 2, vote, temperature, k)
    )[0]


def test_weights_are_inverse_distances():
    assert shares([1, 2, 3], [0, 1, 0], "weighted") == pytest.approx(
        np.array([4 / 3, 1 / 2]) / (11 / 6)
    )


def test_softmax_weights_are_exponentials_of_similarity():
    weights = np.exp((1 - np.array([0.1, 0.2, 0.25])) / 0.07)
    assert shares([0.1, 0.2, 0.25], [1, 0, 0], "softmax")[1] == pytest.approx(
        weights[0] / weights.sum()
    )


def test_softmax_survives_pixel_sized_distances():
    assert shares([9000, 9100, 9100], [1, 0, 0], "softmax").tolist() == [0, 1]


def test_zero_distance_takes_all_the_weight():
    assert shares([0, 1, 1], [0, 1, 1], "weighted").tolist() == [1, 0]


@pytest.mark.parametrize("nearest", [0, 1])
@pytest.mark.parametrize(
    ("distances", "vote"),
    [
        ([1, 3], "majority"),
        ([2, 3, 6], "weighted"),
        ([1] + [9] * 9, "weighted"),
        ([0, 0], "weighted"),
    ],
)
def test_equal_totals_go_to_the_class_with_the_nearest_member(distances, vote, nearest):
    result = shares(distances, [nearest] + [1 - nearest] * (len(distances) - 1), vote)
    assert result.argmax() == nearest
    assert result == pytest.approx([0.5, 0.5], abs=1e-15)


@pytest.mark.parametrize("vote", VOTES)
def test_only_the_first_k_vote(vote):
    assert shares([1, 1, 1, 1, 1], [1, 0, 0, 0, 0], vote, k=1).tolist() == [0, 1]


@pytest.mark.parametrize("vote", VOTES)
def test_the_pure_function_agrees_under_jit_and_vmap_in_float32(vote):
    random = np.random.default_rng(0)
    distances, labels = np.sort(random.random((2, 700, 6))), random.integers(0, 4, (2, 700, 6))
    mapped = jax.jit(jax.vmap(lambda d, y: class_probabilities(d, y, 4, vote)))(distances, labels)
    winners, top = predict_classes(distances.reshape(-1, 6), labels.reshape(-1, 6), 4, vote, 0.07)
    np.testing.assert_array_equal(mapped.argmax(axis=2).ravel(), winners)
    np.testing.assert_allclose(mapped.max(axis=2).ravel(), top, rtol=1e-5)
