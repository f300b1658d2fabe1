"""The one image decoder: a file in, upright 8-bit pixels of a given shape out."""

import contextlib
import io
import math
import re
import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 150_000_000
# Pillow knows more, but some of its other readers start programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_UNKNOWN = "not a JPEG, PNG or other known format; convert HEIC, raw and DICOM files first"
_GREY_MODES = ("1", "L", "LA", "La", "I", "I;16", "I;16L", "I;16B", "I;16N", "F")
_ORIENTATION = 0x0112
_MOST_RESIZED = 2**25
# Pillow parses headers in Python, which is two thirds of the work on a tiny JPEG. One with no
# metadata (just JFIF, quantisation tables and a baseline frame) can go straight to its codec.
_BARE_JPEG = re.compile(
    rb"\xff\xd8\xff\xe0\x00\x10JFIF\x00.{9}(?:\xff\xdb\x00\x43.{65})+\xff\xc0..\x08"
    rb"(?P<height>..)(?P<width>..)(?:(?P<grey>\x01).{3}|\x03.{9})\xff\xc4",
    re.DOTALL,
)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # We have our own limit.


class Shape(NamedTuple):
    height: int
    width: int
    channels: int  # 1 or 3


class Original(NamedTuple):
    """An image as its file holds it, but upright."""

    height: int
    width: int
    mode: str

    @property
    def grey(self) -> bool:
        return self.mode in _GREY_MODES


class Framing(NamedTuple):
    """A checkpoint's way to a shape: resize the whole image, then crop its centre.

    It gives the very pixels that timm and transformers do.
    """

    kept: float = 1.0  # The crop's side over the resized image's.
    squash: bool = False  # Resize each side on its own, instead of both by the shorter.
    filter: str = "bicubic"
    as_timm: bool = False  # It rounds some sizes and offsets to the nearest, and others down.


Box = tuple[float, float, float, float]  # Left, top, right and bottom, as shares of the image.
Cut = Box | Framing | None  # Which part of an image fills a shape. None is the largest central one.


class UnreadableError(Exception):
    """The message says why."""


def decode(
    file: str | bytes | Image.Image, shape: Shape, cut: Cut = None
) -> tuple[UInt8[np.ndarray, "h w c"], Original]:
    """The pixels of a path, a file's content or an open image. Sides of 0 leave it whole."""
    try:
        if isinstance(file, str):
            with open(file, "rb", buffering=0) as handle:
                file = handle.read()
        return _decode(_open(file) if isinstance(file, bytes) else file.copy(), shape, cut)
    except UnidentifiedImageError:
        reason = _UNKNOWN if file else "the file is empty"
        raise UnreadableError(reason) from None
    except Image.DecompressionBombError:
        raise UnreadableError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, RuntimeError) as error:
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from None


def conform(
    pixels: Shaped[np.ndarray, "h w c"], shape: Shape, cut: Cut = None
) -> Shaped[np.ndarray, "h w c"]:
    """An image that came as an array, given the treatment that `decode` gives a file."""
    if pixels.dtype == np.uint8:
        return _pixels(to_pillow(pixels), shape, cut)
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(pixels, -1, 0))
    return np.stack([np.asarray(_resize(plane, shape, cut)) for plane in planes], axis=-1)


def to_pillow(pixels: UInt8[np.ndarray, "h w c"]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _open(content: bytes) -> Image.Image:
    if header := _BARE_JPEG.match(content):
        size = int.from_bytes(header["width"]), int.from_bytes(header["height"])
        mode = "L" if header["grey"] else "RGB"
        if 0 < size[0] * size[1] <= 128 * 128:
            with contextlib.suppress(ValueError):  # The general reader words faults better.
                return Image.frombytes(mode, size, content, "jpeg", (mode, ""))
    return Image.open(io.BytesIO(content), formats=_FORMATS)


def _decode(image: Image.Image, shape: Shape, cut: Cut) -> tuple[np.ndarray, Original]:
    (width, height), mode = image.size, image.mode
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")
    # A JPEG decodes at 1/2, 1/4 or 1/8 scale for much less work. Stopping at twice the size
    # wanted leaves the final filter to decide how the picture looks.
    if shape.height and not isinstance(cut, Framing):
        share = min(cut[2] - cut[0], cut[3] - cut[1]) if cut else 1
        enough = math.ceil(2 * max(shape.height, shape.width) / share)
        if min(width, height) >= 2 * enough:
            image.draft(None, (enough, enough))
    image.load()  # This turns a TIFF upright, and finds a PNG's EXIF.
    if image.info and (turn := image.getexif().get(_ORIENTATION, 1)) != 1:
        image = ImageOps.exif_transpose(image)
        height, width = (width, height) if turn in (5, 6, 7, 8) else (height, width)
    return _pixels(image, shape, cut), Original(height, width, mode)


def _pixels(image: Image.Image, shape: Shape, cut: Cut) -> np.ndarray:
    if image.mode[0] in "IF":
        image = _to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if shape.channels == 1 else "RGB"
    image = _resize(image if image.mode == mode else image.convert(mode), shape, cut)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which would turn most of a 16-bit image white."""
    values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its values are outside 0 to {white}; save it with 8 or 16 bits")
    grey = np.rint(values * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _resize(image: Image.Image, shape: Shape, cut: Cut) -> Image.Image:
    size = shape.width, shape.height
    if isinstance(cut, Framing):
        return _frame(image, size, cut)
    if cut:
        corners = np.clip(cut, 0, 1) * np.tile(image.size, 2)
        return image.resize(size, Image.Resampling.BICUBIC, tuple(corners))
    if size in (image.size, (0, 0)):
        return image
    return ImageOps.fit(image, size, Image.Resampling.BICUBIC)


def _frame(image: Image.Image, size: tuple[int, int], framing: Framing) -> Image.Image:
    own, resample = np.array(image.size), Image.Resampling[framing.filter.upper()]
    resized = (np.divide(size, framing.kept) + 1e-9).astype(int)
    if not framing.squash:
        tight = np.argmax(resized / own)
        nearest = framing.as_timm and size[0] != size[1]
        resized = (np.rint if nearest else np.floor)(own * resized[tight] / own[tight]).astype(int)
    corner = (np.rint if framing.as_timm else np.floor)((resized - size) / 2).astype(int)
    box = np.concatenate([corner, corner + size])
    if resized.prod() > _MOST_RESIZED:  # A thin strip would be enlarged to gigabytes.
        return image.resize(size, resample, tuple(box * np.tile(own / resized, 2)))
    # Pillow 13.1 cannot crop by NumPy's integers.
    return image.resize(resized.tolist(), resample).crop(box.tolist())
