import functools

import jax
import numpy as np
import pytest

from research.data.augment.config import AugmentConfig
from research.data.augment.pipeline import augment
from research.data.normalization import Normalization
from research.data.sampler import example_keys

pytestmark = pytest.mark.usefixtures("hasty")
AS_IS = Normalization((0.0,), (1.0,), eight_bit=True)
COUNT = 400
IMAGE = np.random.default_rng(0).integers(1, 256, (8, 10, 3), np.uint8)
COPIES = np.repeat(IMAGE[None], COUNT, axis=0)
EVERY_KEY = {"resized_crop": 0.3, "crop": 2, "flip": True, "policy": "randaugment", "erasing": 0.5}


def augmented(images, examples=None, step=0, **keys):
    examples = np.arange(len(images)) if examples is None else examples
    run = jax.jit(functools.partial(augment, AugmentConfig(**keys), AS_IS))
    targets = np.eye(2, dtype="f4")[examples % 2]
    return jax.device_get(run(example_keys(0, step, examples)[0], images, targets))


def test_with_nothing_on_nothing_changes():
    assert np.array_equal(augmented(COPIES)[0], COPIES)


def test_half_are_mirrored():
    found = augmented(COPIES, flip=True)[0]
    mirrored, plain = ((found == image).all(axis=(1, 2, 3)) for image in (IMAGE[:, ::-1], IMAGE))
    assert np.all(mirrored != plain)
    assert 0.4 < mirrored.mean() < 0.6


def test_a_crop_takes_every_shift_and_no_other():
    padded = np.pad(IMAGE, ((2, 2), (2, 2), (0, 0))).astype("f4")
    shifts = {padded[y : y + 8, x : x + 10].tobytes() for y in range(5) for x in range(5)}
    assert {image.tobytes() for image in augmented(COPIES, crop=2)[0]} == shifts


def test_erasing_fills_one_rectangle_in_a_share_of_the_images():
    changed = (augmented(COPIES, erasing=0.25)[0] != IMAGE).all(axis=-1)
    assert 0.18 < changed.any(axis=(1, 2)).mean() < 0.32
    assert np.array_equal(changed, changed.any(axis=2)[:, :, None] & changed.any(axis=1)[:, None])


@pytest.mark.parametrize("policy", ["randaugment", "trivialaugment"])
def test_a_policy_gives_many_different_valid_images(policy):
    found = augmented(COPIES, policy=policy)[0]
    assert np.array_equal(found, found.astype(np.uint8))
    assert len({image.tobytes() for image in found}) > 100


@pytest.mark.parametrize(
    ("keys", "blended"),
    [({"mixup": 0.8}, 1), ({"cutmix": 1.0}, 0), ({"mixup": 0.8, "cutmix": 1.0}, 0.5)],
)
def test_a_mixed_target_is_the_share_of_pixels_from_each_class(keys, blended):
    black_and_white = (
        np.ones_like(COPIES) * (np.arange(COUNT, dtype=np.uint8) % 2)[:, None, None, None]
    )
    images, targets = augmented(black_and_white, **keys)
    np.testing.assert_allclose(targets[:, 1], images.mean(axis=(1, 2, 3)), atol=1e-5)
    np.testing.assert_allclose(targets.sum(axis=1), 1, atol=1e-6)
    assert (images[:, 0, 0, 0] % 1 != 0).mean() == pytest.approx(blended, abs=0.08)
    assert targets[:, 1].std() < 0.42


def test_an_example_is_augmented_alike_in_any_company_and_anew_at_each_step():
    together = augmented(COPIES[:6], **EVERY_KEY)[0]
    apart = augmented(COPIES[:2], np.array([5, 3]), **EVERY_KEY)[0]
    np.testing.assert_allclose(apart, together[[5, 3]], atol=1e-4)
    assert not np.array_equal(augmented(COPIES[:6], step=1, **EVERY_KEY)[0], together)
