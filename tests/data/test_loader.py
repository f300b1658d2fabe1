import numpy as np
import pytest

from research.base.devices import make_mesh
from research.data.augment.config import AugmentConfig
from research.data.loader import make_loader
from research.data.normalization import Normalization
from research.data.sampler import Sampler
from tests.helpers import load, trained, write_image, write_tree

pytestmark = pytest.mark.usefixtures("hasty")


def test_resized_crops_come_from_the_original_and_not_the_thumbnail():
    # The thumbnail is a centre crop, which is all black.
    wide = np.zeros((40, 120, 3), np.uint8)
    wide[:, :30] = 255
    for number in range(8):
        write_image(f"d/{'ab'[number % 2]}/{number}.png", wide | np.uint8(number))
    data = load("d", image_size=8, resize="crop", near_copies=False)
    assert data.train.load().max() < 8
    scaling, augment = Normalization((0.0,), (1.0,), True), AugmentConfig(resized_crop=0.05)
    loader = make_loader(
        data.train, data.train.labels, data.resized_from, augment, scaling, make_mesh()
    )
    sampler = Sampler(len(data.train), 4, seed=0)
    batches = [np.asarray(batches.inputs) for batches in loader.iterate(sampler, 0, 10)]
    assert np.max(batches) == 255
    assert np.array_equal(next(loader.iterate(sampler, 7, 1)).inputs, batches[7])


def test_streamed_images_train_as_those_in_memory_do():
    write_tree("d", "ab", 20)
    keys = {"model__hidden": 8, "augment__flip": True, "augment__resized_crop": 0.5, "steps": 7}
    held = trained("d", "held", **keys).variables["params"]["layer0"]["kernel"]
    streamed = trained("d", "streamed", **keys, data__memory_gb=1e-9)
    np.testing.assert_allclose(streamed.variables["params"]["layer0"]["kernel"], held, atol=1e-5)


def test_a_resized_crop_of_a_squashed_image_spans_its_share_of_the_whole_width():
    ramp = np.tile(np.linspace(0, 240, 400).astype(np.uint8), (40, 1))
    for number in range(8):
        write_image(f"d/{'ab'[number % 2]}/{number}.png", ramp + np.uint8(number))
    data = load("d", image_size=8, near_copies=False)
    scaling, augment = Normalization((0.0,), (1.0,), True), AugmentConfig(resized_crop=0.8)
    loader = make_loader(
        data.train, data.train.labels, data.resized_from, augment, scaling, make_mesh()
    )
    for batches in loader.iterate(Sampler(len(data.train), 4, seed=0), 0, 5):
        assert np.ptp(np.asarray(batches.inputs), axis=(1, 2, 3)).min() > 150
