import io

import numpy as np
import pytest
from PIL import Image

from research.data import images
from research.data.images import Shape, UnreadableError, decode, resize_array

RED = Image.new("RGB", (8, 8), "red")
NOISE = np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8)


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_orientation_turns_the_image_upright(kind):
    pixels = np.zeros((20, 40, 3), np.uint8)
    pixels[:, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    result, original = decode(encoded(Image.fromarray(pixels), kind, exif=exif), Shape(40, 20, 3))
    assert (original.width, original.height) == (20, 40)
    np.testing.assert_array_equal(result > 127, np.rot90(pixels, -1) > 127)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_16_bits_are_scaled_not_clipped(kind):
    pixels, original = decode(
        encoded(Image.fromarray(np.uint16([[0, 32896, 65535]])), kind), Shape(1, 3, 1)
    )
    assert pixels.ravel().tolist() == [0, 128, 255]
    assert original.channels == 1


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGB", "JPEG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
    ],
)
def test_red_is_red_in_every_mode_whatever_the_file_is_called(mode, kind, tmp_path):
    (tmp_path / "red.JPG").write_bytes(encoded(RED.convert(mode), kind))
    pixels, _ = decode("red.JPG", Shape(8, 8, 3))
    assert np.abs(pixels - np.array([255, 0, 0])).max() <= 2


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (Image.new("RGBA", (8, 8), (255, 0, 0, 0)), {}),
        (Image.new("LA", (8, 8), (9, 0)), {}),
        (RED, {"transparency": (255, 0, 0)}),
        (RED.quantize(), {"transparency": 0}),
    ],
)
def test_transparent_pixels_hide_their_colour(image, options):
    assert np.all(decode(encoded(image, **options), Shape(4, 4, 3))[0] == 255)


def test_a_centre_crop_follows_a_resize_by_the_shorter_side():
    expected = (
        Image.fromarray(NOISE).resize((20, 10), Image.Resampling.BICUBIC).crop((5, 0, 15, 10))
    )
    shape = Shape(10, 10, 3)
    np.testing.assert_array_equal(decode(encoded(Image.fromarray(NOISE)), shape)[0], expected)
    np.testing.assert_array_equal(resize_array(NOISE, shape), expected)
    assert np.abs(resize_array(NOISE.astype("f4"), shape) - expected).mean() < 0.5


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"optimize": True}, {"progressive": True}]
)
def test_small_jpegs_decode_exactly_as_pillow_does(mode, options):
    content = encoded(Image.fromarray(NOISE).convert(mode), "JPEG", **options)
    assert bool(images._BARE_JPEG.match(content)) == ("progressive" not in options)
    pixels, original = decode(content, Shape(20, 40, 3))
    np.testing.assert_array_equal(pixels, Image.open(io.BytesIO(content)).convert("RGB"))
    assert original == (20, 40, mode)


def test_a_large_jpeg_looks_as_it_would_from_a_full_decode():
    content = encoded(Image.fromarray(NOISE).resize((1600, 800)), "JPEG", quality=95)
    full = Image.open(io.BytesIO(content)).resize((64, 32)).crop((16, 0, 48, 32))
    pixels, original = decode(content, Shape(32, 32, 3))
    assert np.abs(pixels - np.asarray(full, int)).mean() < 2
    assert original[:2] == (800, 1600)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (encoded(Image.fromarray(NOISE), "JPEG")[:-200], "truncated"),
        (encoded(Image.fromarray(NOISE).resize((900, 900)), "JPEG")[:-2000], "truncated"),
        (encoded(Image.fromarray(NOISE))[:-200], "truncated"),
        (b"", "empty"),
        (b"<html>404</html>", "not a JPEG"),
        (encoded(RED, "EPS"), "not a JPEG"),
        (b"P5 15000 11000 255 ", "limit of 150,000,000 pixels"),
        (b"P5 90000 90000 255 ", "limit of 150,000,000 pixels"),
        (encoded(Image.new("F", (2, 2), 300.0), "TIFF"), "outside 0 to 1"),
        ("missing.png", "No such file"),
    ],
    ids=range(10),
)
def test_a_broken_file_says_why(content, reason):
    with pytest.raises(UnreadableError, match=reason):
        decode(content, Shape(8, 8, 3))
