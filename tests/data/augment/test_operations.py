"""Each operation against Pillow's."""

import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from research.data.augment import geometry, policies

operate = jax.jit(policies.operate, static_argnums=3)


def picture(channels):
    rng = np.random.default_rng(channels)
    ramp = np.linspace(20, 150, 24)[:, None, None] + rng.integers(0, 70, (24, 36, channels))
    return ramp.astype(np.uint8)


def pillow(name, image, strength):
    width, height = image.size
    shear, move, factor = 0.3 * strength, 150 / 331 * strength, 1 + 0.9 * strength

    def affine(*matrix):
        return image.transform(image.size, Image.Transform.AFFINE, matrix)

    return {
        "identity": lambda: image,
        "shear_x": lambda: affine(1, shear, -shear * height / 2, 0, 1, 0),
        "shear_y": lambda: affine(1, 0, 0, shear, 1, -shear * width / 2),
        "translate_x": lambda: affine(1, 0, move * width, 0, 1, 0),
        "translate_y": lambda: affine(1, 0, 0, 0, 1, move * height),
        "rotate": lambda: image.rotate(30 * strength),
        "brightness": lambda: ImageEnhance.Brightness(image).enhance(factor),
        "saturation": lambda: ImageEnhance.Color(image).enhance(factor),
        "contrast": lambda: ImageEnhance.Contrast(image).enhance(factor),
        "sharpness": lambda: ImageEnhance.Sharpness(image).enhance(factor),
        "posterize": lambda: ImageOps.posterize(image, 8 - round(4 * abs(strength))),
        "solarize": lambda: ImageOps.solarize(image, 256 * (1 - abs(strength))),
        "autocontrast": lambda: ImageOps.autocontrast(image),
        "equalize": lambda: ImageOps.equalize(image),
    }[name]()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", policies.OPERATIONS)
def test_an_operation_matches_pillow_within_rounding(name, channels):
    pixels = picture(channels)
    for strength in (-0.93, 0.31, 0.77):
        expected = np.atleast_3d(pillow(name, Image.fromarray(pixels.squeeze()), strength))
        found = operate(
            pixels.astype("f4"), policies.OPERATIONS.index(name), strength, policies.STANDARD
        )
        wrong = np.abs(found - expected) > 1
        # Pillow warps in fixed point, so a source on a pixel's very edge may fall either side.
        assert wrong.mean() <= (0.003 if name in ("rotate", "shear_x", "shear_y") else 0)


@pytest.mark.parametrize(
    "name", ["contrast", "autocontrast", "equalize", "sharpness", "saturation"]
)
def test_flat_grey_stays_as_it_is(name):
    grey = np.full((24, 36, 3), 77, "f4")
    for strength in (-1.0, 0.4, 1.0):
        assert np.all(operate(grey, policies.OPERATIONS.index(name), strength, policies.WIDE) == 77)


def test_a_resized_crop_matches_pillows():
    pixels, box = picture(3), np.array([0.1, 0.3, 0.85, 0.9], "f4")
    expected = Image.fromarray(pixels).resize(
        (36, 24), Image.Resampling.BICUBIC, tuple(box * [36, 24, 36, 24])
    )
    assert (
        np.abs(geometry.resized_crop(pixels.astype("f4"), box) - np.asarray(expected)).max() < 1.5
    )


@pytest.mark.parametrize("size", [(100, 100), (300, 400), (10, 1000)])
def test_random_boxes_lie_inside_and_keep_a_modest_aspect(size):
    keys = jax.random.split(jax.random.key(0), 500)
    boxes = np.asarray(
        jax.vmap(lambda key: geometry.random_box(key, np.array(size), (0.25, 1)))(keys)
    )
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    assert 0 <= boxes.min() < boxes.max() <= 1 + 1e-6
    assert np.abs(np.log(width * size[1] / (height * size[0]))).max() <= np.log(4 / 3) + 1e-4
    if size != (10, 1000):
        assert 0.249 < (width * height).min() < 0.3 < 0.85 < (width * height).max()
