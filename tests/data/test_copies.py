import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from research.data import copies
from tests.helpers import load, scene, write_image


def resaved(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


@pytest.mark.parametrize("keys", [{}, {"image_size": 12}, {"crop_fraction": 0.8}])
def test_resaved_resized_and_brightened_copies_stay_on_one_side_at_any_image_size(keys):
    for number in range(40):
        picture = Image.fromarray(scene(number))
        brighter = ImageEnhance.Brightness(picture).enhance(1.05)
        forms = picture, resaved(picture, 80), picture.resize((200, 200)), brighter
        for copy, form in enumerate(forms):
            write_image(f"data/{number % 2}/{number}_{copy}.png", np.asarray(form))
    data = load("data", **keys)

    def pictures(split):
        return {name.split("/")[1].split("_")[0] for name in split.names}

    train, validation = data.hold_out()
    assert (len(pictures(data.test)), len(data.test)) == (8, 32)
    assert not pictures(data.test) & pictures(data.train)
    assert not pictures(train) & pictures(validation)
    folds = [pictures(data.train.take(data.folds(4) == fold)) for fold in range(4)]
    assert sum(map(len, folds)) == 32
    assert list(data.test.names) == list(load("data").test.names)
    assert len(pictures(load("data", near_copies=False).test)) > 16


def test_arrays_of_any_type_and_files_hash_alike():
    pixels = np.stack([scene(seed) for seed in range(20)])
    for number, image in enumerate(pixels):
        write_image(
            f"data/{'train' if number < 18 else 'test'}/{number % 2}/{number:02}.png", image
        )
    data = load("data")
    rows = [int(name[-6:-4]) for name in data.train.names]
    np.testing.assert_array_equal(data.train.hashes, copies.hash_images(pixels)[rows])
    differing = np.bitwise_count(copies.hash_images(pixels / 255) ^ copies.hash_images(pixels))
    assert differing.sum(axis=1).max() <= 4


def test_images_that_only_look_alike_are_not_copies(sample):
    """Fashion-MNIST's trousers are all much the same, and so is a class of one plain shape."""
    assert not sample.leaked.any()
    assert len(set(sample.train.copy_ids)) > len(sample.train) - 5
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    shapes = np.stack([scene(label) for label in labels]) // 2 + rng.integers(0, 9, (60, 32, 32, 3))
    np.savez("data.npz", x=shapes.astype(np.uint8), y=labels)
    assert np.bincount(load("data.npz").test.labels).tolist() == [6, 6]


def test_blank_images_and_noise_have_no_near_copies():
    blank = np.arange(30, dtype=np.uint8).repeat(192).reshape(30, 8, 8, 3)
    noise = np.random.default_rng(0).integers(0, 256, (2000, 8, 8, 3), np.uint8)
    hashes = copies.hash_images(np.concatenate([blank, noise]))
    assert len(set(copies.find_clusters(hashes, np.arange(2030)))) == 2030


def test_the_sorted_search_finds_the_pairs_that_comparing_all_would():
    rng = np.random.default_rng(0)
    bits = rng.random((20_000, 512)) < 0.5
    bits[10_000:] = bits[:10_000] ^ (rng.random((10_000, 512)) < 0.02)
    hashes = np.packbits(bits, axis=1).view("<u8")
    near = (bits[:10_000] != bits[10_000:]).sum(axis=1) <= copies.NEAR
    clusters = copies.find_clusters(hashes, np.zeros(20_000, int))
    np.testing.assert_array_equal(clusters[:10_000] == clusters[10_000:], near)
    assert len(set(clusters)) == 20_000 - near.sum()
