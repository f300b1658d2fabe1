import numpy as np

from research.data.normalization import Normalization
from tests.helpers import load, write_blobs


def test_statistics_are_each_channels_in_the_training_split():
    arrays = write_blobs(shape=(4, 5, 3))
    found = Normalization.fit(load("blobs.npz").train, "standard")
    np.testing.assert_allclose(found.mean, arrays["x_train"].mean(axis=(0, 1, 2)))
    np.testing.assert_allclose(found.std, arrays["x_train"].std(axis=(0, 1, 2)))


def test_a_large_offset_and_a_constant_feature_lose_nothing():
    varying = np.tile([-1.0, 1.0], 10)
    inputs = np.stack([1e9 + varying, np.full(20, 0.1)], axis=1)
    np.savez(
        "d.npz",
        x_train=inputs,
        y_train=np.arange(20) % 2,
        x_test=inputs + 3,
        y_test=np.arange(20) % 2,
    )
    scaling = Normalization.fit(load("d.npz").train, "standard")
    assert np.array_equal(
        scaling.on_device(scaling.on_host(inputs)), np.stack([varying, 0 * varying], 1)
    )
