"""Contrast, bands and the sides of a wide image reach the model, or the file is refused."""

import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import research
from research import audit, evaluate, predict
from research.base.errors import UserError
from research.data.images import Shape, decode
from tests.checkpoints import as_timm_sees, write_timm
from tests.helpers import load, trained, write_blobs, write_image, write_tree

pytestmark = pytest.mark.usefixtures("hasty")
KNN = (
    "--config=knn",
    "--config.k=1",
    "--config.metric=l2",
    "--config.data.source=data",
    "--workdir=run",
)
WRITERS = {
    "png": imagecodecs.png_encode,
    "jp2": lambda values: imagecodecs.jpeg2k_encode(values, level=0, reversible=True),
    "tif": lambda values: imagecodecs.tiff_encode(values, compression="lzw"),
}


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def write_twelve_bit(kind="png", shape=(8, 8), count=30):
    """At 8 bits of 16, all of these would be equal."""
    values = np.random.default_rng(0).integers(2050, 2071, (count, *shape)).astype(np.uint16)
    values[1::2] += 60
    for number, image in enumerate(values):
        write(f"data/{number % 2}/{number}.{kind}", WRITERS[kind](image))
    return values


def in_file_order(split, values):
    return values[[int(Path(name).stem) for name in split.names]]


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3)])
def test_deep_images_are_scaled_by_the_training_range(kind, shape):
    values, data = write_twelve_bit(kind, shape), load("data")
    assert data.preprocessor.value_range[:2] == (2050, 2130)
    expected = (in_file_order(data.test, values) - 2050.0) * 255 / 80
    np.testing.assert_allclose(data.test.load().squeeze(), expected, atol=0.51)


@pytest.mark.parametrize("dtype", ["i2", "f4", "u4"])
def test_so_are_signed_and_floating_ones(dtype):
    values = np.arange(-300, 340).reshape(10, 8, 8) + 1000 * (dtype == "u4")
    for number, image in enumerate(values):
        write(f"data/{number % 2}/{number}.tif", WRITERS["tif"](image.astype(dtype)))
    data = load("data", near_copies=False)
    expected = (in_file_order(data.train, values) - values.min()) * 255 / 639
    np.testing.assert_allclose(data.train.load()[..., 0], expected, atol=0.51)


def test_an_8_bit_file_or_a_hot_pixel_does_not_take_the_contrast_away():
    write_twelve_bit(shape=(64, 64))
    write_image("data/0/odd.png", np.arange(4096).reshape(64, 64).astype(np.uint8))
    hot = np.asarray(Image.open("data/0/0.png")).copy()
    hot[3, 3] = 65535
    write_image("data/0/0.png", hot)
    assert load("data").preprocessor.value_range[:2] == (2050, 2130 + 2 * 80)


def test_a_file_on_another_scale_is_named_unless_a_range_is_given():
    write_twelve_bit()
    write_image("data/0/odd.png", np.full((8, 8), 60_000, np.uint16))
    with pytest.raises(UserError, match=r"set data.value_range.*\n  0/odd.png: .* far outside"):
        load("data")
    data = load("data", value_range="2060,2110")
    assert {0, 255} <= set(data.train.load().ravel())


def test_a_run_keeps_its_range_and_refuses_what_lies_far_outside(command):
    values = write_twelve_bit()
    assert "100.00% (6 of 6)" in command(*KNN)[1]
    run = research.load("run")
    for form in (
        values[:4],
        [f"data/{n % 2}/{n}.png" for n in range(4)],
        [Image.fromarray(v) for v in values[:4]],
    ):
        assert run.predict(form).tolist() == ["0", "1", "0", "1"]
    write_image("new/0/stretched.png", values[0] * np.uint16(16))
    write_image("new/1/exported.png", (values[1] >> 4).astype(np.uint8))
    for module in (predict, evaluate):
        status, output = command("--workdir=run", "new", module=module)
        assert status == 1
        assert "are far outside the training images' 2050 to 2130" in output
        assert "it has 8 bits, but the training images have more" in output


def test_a_run_on_8_bit_images_takes_full_16_bit_files_but_not_nearly_black_ones(command):
    write_tree("data", "ab")
    assert command(*KNN)[0] == 0
    run, pixels = research.load("run"), np.asarray(Image.open("data/a/0.png")).astype(np.uint16)
    write("full.png", WRITERS["png"](pixels * np.uint16(257)))
    write("twelve.png", WRITERS["png"](pixels * np.uint16(16)))
    np.testing.assert_array_equal(run.features("full.png"), run.features("data/a/0.png"))
    with pytest.raises(UserError, match="nearly black"):
        run.predict("twelve.png")


@pytest.mark.parametrize("shape", [(4, 4, 1), (6,)])
def test_arrays_on_another_scale_are_refused(shape, command):
    x, y = np.random.default_rng(0).random((60, *shape)), np.arange(60) % 2
    np.savez("blobs.npz", x=x, y=y)
    run = trained(model__hidden=4)
    assert len(run.predict(x * 1.5)) == 60
    with pytest.raises(UserError, match="on another scale than the training data's"):
        run.predict(x * 255)
    np.savez("other.npz", x=x * 255, y=y)
    assert "another scale" in command("--workdir=run", "other.npz", module=evaluate)[1]
    np.savez("mixed.npz", x_train=x, y_train=y, x_test=x * 255, y_test=y)
    with pytest.raises(UserError, match="The test inputs cannot be used"):
        load("mixed.npz")


@pytest.mark.parametrize(
    ("bands", "layout"),
    [
        (4, "interleaved"),
        (2, "interleaved"),
        (13, "interleaved"),
        (5, "planar"),
        (3, "pages"),
        (6, "pages"),
    ],
)
def test_every_band_and_page_of_a_tiff_is_a_channel(bands, layout, command):
    values = np.random.default_rng(0).integers(0, 60, (20, 9, 8, bands), np.uint8)
    values[1::2, ..., -1] += 180
    for number, image in enumerate(values):
        Path(f"data/{number % 2}").mkdir(parents=True, exist_ok=True)
        with tifffile.TiffWriter(f"data/{number % 2}/{number}.tif") as tiff:
            if layout == "pages":
                for page in np.moveaxis(image, 2, 0):
                    tiff.write(page, metadata=None)
            elif layout == "planar":
                tiff.write(
                    np.moveaxis(image, 2, 0), photometric="minisblack", planarconfig="separate"
                )
            else:
                extra = [0] * (bands - (3 if bands == 4 else 1))
                colours = "rgb" if bands == 4 else "minisblack"
                tiff.write(image, photometric=colours, planarconfig="contig", extrasamples=extra)
            tiff.write(image[::2, ::2, 0], subfiletype=1)  # A thumbnail is no band.
    data = load("data")
    np.testing.assert_array_equal(data.train.load(), in_file_order(data.train, values))
    assert "100.00% (4 of 4)" in command(*KNN, "--config.data.image_size=5")[1]
    assert research.load("run").predict(["data/1/1.tif", values[2]]).tolist() == ["1", "0"]


def test_tiffs_that_do_not_fit_the_others_are_named():
    write_tree("data", "ab")
    tifffile.imwrite("data/a/bands.tif", np.zeros((5, 6, 6), np.uint8), photometric="minisblack")
    pages = [Image.new("L", (side, side)) for side in (6, 9)]
    pages[0].save("data/a/pages.tif", save_all=True, append_images=pages[1:])
    with pytest.raises(
        UserError, match=r"(?s)bands.tif: its channel count is 5.*pages.tif: its pages"
    ):
        load("data")


def test_alpha_in_a_deep_file_is_no_band_and_an_animation_is_named(capsys):
    clear = np.dstack([np.full((4, 4, 3), 30_000), np.tile([0, 65535], (4, 2))]).astype(np.uint16)
    assert decode(WRITERS["png"](clear), Shape(4, 4, 3))[0][0, :2, 0].tolist() == [255, 117]
    frames = [Image.new("L", (6, 6), grey) for grey in (0, 255)]
    frames[0].save(
        write_tree("data", "ab") / "a/moving.gif", save_all=True, append_images=frames[1:]
    )
    load("data")
    assert "first frame of each animation is used: a/moving.gif" in capsys.readouterr().err


@pytest.mark.parametrize("channels", [2, 4, 13])
def test_an_arrays_channels_are_all_kept_and_can_be_trained_on(channels):
    arrays = write_blobs(shape=(6, 6, channels))
    np.testing.assert_array_equal(load("blobs.npz").test.load(), arrays["x_test"])
    assert trained(model__name="linear", augment__flip=True).features(arrays["x_test"]).shape == (
        40,
        36 * channels,
    )


@pytest.mark.parametrize("features", [False, True])
def test_a_subject_at_the_side_of_a_wide_image_is_seen(features, command):
    for number in range(30):
        wide = np.random.default_rng(number).integers(0, 30, (20, 300, 3), np.uint8)
        wide[:, :90, number % 3] += 200
        write_image(f"data/{number % 3}/{number}.png", wide)
    flags = [*KNN, f"--config.features={write_timm() if features else None}"]
    assert "100.00% (6 of 6)" in command(*flags)[1]
    assert research.load("run").predict("data/1/1.png").tolist() == ["1"]
    assert "100.00%" not in command(*flags, "--config.data.resize=crop", "--fresh")[1]


def test_a_checkpoints_own_crop_stays_where_it_keeps_half_of_the_image(command):
    write_tree("data", "ab")
    assert command(*KNN, f"--config.features={write_timm()}")[0] == 0
    square = np.random.default_rng(0).integers(0, 256, (1, 20, 20, 3), np.uint8)
    (found,) = research.load("run").preprocessor.batches(square)
    np.testing.assert_allclose(
        (found / 255 - (0.4, 0.5, 0.6)) / (0.2, 0.3, 0.25), as_timm_sees(square)
    )


def exif(*entries):
    """Each entry is a tag, a type, a count and four bytes."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + table + bytes(4)


TURNED = (0x0112, 3, 1, b"\x06")


@pytest.mark.parametrize(
    ("metadata", "turned"),
    [
        (exif(TURNED, (0x011A, 2, 4, b"abc")), True),  # A resolution that is text.
        (exif((0x010F, 4, 1, b"\x07"), TURNED, (0x8769, 4, 1, b"\xff\xff")), True),
        (exif(TURNED, (0x0213, 4, 1, b"\xff\xff\xff\x7f"), (0x8825, 2, 2, b"x")), True),
        (exif((0x0112, 2, 4, b"top")), False),
        (b"Exif\0\0II*\0\xff", False),
        (b"Exif\0\0garbage", False),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("kind", ["jpg", "png", "webp"])
def test_a_sound_image_with_malformed_exif_loads(metadata, turned, kind):
    path = write_image(f"odd.{kind}", np.zeros((20, 40, 3), np.uint8), exif=metadata)
    assert decode(str(path), Shape(0, 0, 3))[0].shape == ((40, 20, 3) if turned else (20, 40, 3))


def test_the_audit_passes_malformed_exif(command):
    write_image(write_tree("data", "ab") / "a/odd.jpg", exif=exif(TURNED, (0x011A, 2, 4, b"abc")))
    status, output = command("data", module=audit)
    assert (status, "Unreadable       0" in output) == (0, True)
