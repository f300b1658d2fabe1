"""Reading the images that Pillow would cut down: colour of over 8 bits, and extra TIFF bands."""

import io
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

MOST_BANDS = 512
_TIFF_HEADERS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_2000_HEADERS = (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")


class Samples(NamedTuple):
    values: Shaped[np.ndarray, "height width bands"]
    alpha: Float[np.ndarray, "height width 1"] | None = None  # From 0 to 1.
    orientation: int = 1  # As in EXIF.


def read_samples(content: bytes, most_pixels: int) -> Samples | None:
    """All the samples of such a file; or None for one that Pillow reads whole."""
    if content.startswith(_TIFF_HEADERS):
        return _read_tiff(content, most_pixels)
    if content.startswith(b"\x89PNG") and content[24:25] == b"\x10" and content[25:26] != b"\0":
        codec = "png"
    elif content.startswith(_JPEG_2000_HEADERS) and _is_deep_jpeg_2000(content):
        codec = "jpeg2k"
    elif content.startswith(b"P6") and _is_deep_ppm(content):
        raise ValueError("colour PPM files of over 8 bits are not read; save it as PNG or TIFF")
    else:
        return None
    import imagecodecs  # Slow to import.
    from PIL import Image

    with Image.open(io.BytesIO(content)) as header:
        check_size(*header.size, most_pixels)
    values = np.atleast_3d(getattr(imagecodecs, f"{codec}_decode")(content))
    return _without_alpha(values, has_alpha=values.shape[2] in (2, 4))


def check_size(width: int, height: int, most_pixels: int) -> None:
    if width * height > most_pixels:
        raise ValueError(f"{width} x {height} is over the limit of {most_pixels:,} pixels")


def _is_deep_jpeg_2000(content: bytes) -> bool:
    """By the component count and the first component's depth, in the SIZ marker segment."""
    segment = content[content.find(_JPEG_2000_HEADERS[1]) :][40:43]
    return len(segment) == 3 and segment[1] > 1 and segment[2] & 0x7F >= 8


def _is_deep_ppm(content: bytes) -> bool:
    lines = content[:512].split(b"\n")
    fields = b" ".join(line.partition(b"#")[0] for line in lines).split()
    return len(fields) > 3 and fields[3].isdigit() and int(fields[3]) > 255


def _read_tiff(content: bytes, most_pixels: int) -> Samples | None:
    """Further pages become further bands. Thumbnails, pyramid levels and masks do not."""
    import tifffile  # Slow to import.

    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        every_page = [page.aspage() for page in tiff.pages[: MOST_BANDS + 1]]
        pages = [p for p in every_page if not (p.is_reduced or p.is_mask)] or every_page
        first = pages[0]
        count = first.samplesperpixel * first.imagedepth
        has_alpha = tuple(first.extrasamples[-1:]) in ((1,), (2,))
        plain_colours = first.photometric in (0, 1, 2)  # Not a palette, CMYK, YCbCr or Lab.
        has_extra_bands = len(first.extrasamples) > has_alpha or first.imagedepth > 1
        is_deep = first.bitspersample > 8 and plain_colours
        if len(pages) == 1 and not (has_extra_bands or is_deep):
            return None
        if len({(page.shape, page.dtype) for page in pages}) > 1 or not plain_colours:
            raise ValueError(
                "its pages or bands cannot be stacked as channels; save each as a file of its own"
            )
        if count * len(pages) > MOST_BANDS:
            raise ValueError(f"it has over {MOST_BANDS} bands and pages")
        allowed = most_pixels * 4 // max(count * len(pages), 4)
        check_size(first.imagewidth, first.imagelength, allowed)
        values = np.concatenate([_bands_last(page) for page in pages], axis=2)
        orientation = int(first.tags.valueof("Orientation", 1))
        inverted, bits = first.photometric == 0, first.bitspersample
    if values.dtype == bool:
        values, bits = values * np.uint8(255), 8
    if inverted and values.dtype.kind == "u":  # 0 is white.
        values = (2**bits - 1) - values
    return _without_alpha(values, has_alpha and len(pages) == 1)._replace(orientation=orientation)


def _bands_last(page: Any) -> np.ndarray:
    # Its axes are separate samples, depth, height, width and interleaved samples.
    values = page.asarray().reshape(page.shaped).transpose(2, 3, 0, 1, 4)
    return values.reshape(*values.shape[:2], -1)


def _without_alpha(values: np.ndarray, has_alpha: bool) -> Samples:
    if not has_alpha:
        return Samples(values)
    opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    return Samples(values[..., :-1], values[..., -1:] / np.float32(opaque))
