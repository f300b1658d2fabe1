"""The one image decoder: a file in, upright 8-bit pixels of a given shape out."""

import contextlib
import io
import math
import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image, ImageOps, UnidentifiedImageError

from research.data import bands
from research.data.value_range import Spans, ValueRange, check_8_bit_image, span_of, to_8_bits

MAX_PIXELS = 150_000_000
# Pillow knows more, but some of its other readers start programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_UNKNOWN = "not a JPEG, PNG or other known format; convert HEIC, raw and DICOM files first"
_GREY_MODES = ("1", "L", "LA", "La", "I", "I;16", "I;16L", "I;16B", "I;16N", "F")
_ORIENTATION = 0x0112
_UPRIGHT = {  # By EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MOST_RESIZED = 2**25
# Pillow parses headers in Python, which is two thirds of the work on a tiny JPEG. One with no
# metadata (just JFIF, quantisation tables and a baseline frame) can go straight to its codec.
_BARE_JPEG = re.compile(
    rb"\xff\xd8\xff\xe0\x00\x10JFIF\x00.{9}(?:\xff\xdb\x00\x43.{65})+\xff\xc0..\x08"
    rb"(?P<height>..)(?P<width>..)(?:(?P<grey>\x01).{3}|\x03.{9})\xff\xc4",
    re.DOTALL,
)


class Shape(NamedTuple):
    height: int
    width: int
    channels: int


class Original(NamedTuple):
    """An image as its file holds it, but upright."""

    height: int
    width: int
    mode: str  # Pillow's, or a count such as "4 bands".

    @property
    def channels(self) -> int:
        if self.mode.endswith(" bands"):
            return int(self.mode.removesuffix(" bands"))
        return 1 if self.mode in _GREY_MODES else 3


class ResizeConfig(NamedTuple):
    """A checkpoint's way to a shape: resize the whole image, then crop its centre.

    It gives the very pixels that timm and transformers do.
    """

    kept: float = 1.0  # The crop's side over the resized image's.
    squash: bool = False  # Resize each side on its own, instead of both by the shorter.
    filter: str = "bicubic"
    as_timm: bool = False  # It rounds some sizes and offsets to the nearest, and others down.


Box = tuple[float, float, float, float]  # Left, top, right and bottom, as shares of the image.


class Options(NamedTuple):
    """How an image of any size and bit depth is brought to a shape and to 8 bits."""

    framing: ResizeConfig | None = None
    # Whether to resize the whole image, changing its aspect ratio, instead of cropping its centre.
    # Under a framing, that is done only to an image of which the crop would lose over half.
    squash: bool = False
    value_range: ValueRange | None = None

    def squashes(self, height: int, width: int, shape: Shape) -> bool:
        if not self.squash or self.framing is None:
            return self.squash
        stretch = width * shape.height / (height * shape.width)
        return not self.framing.squash and self.framing.kept**2 * min(stretch, 1 / stretch) < 0.5


class Picture(NamedTuple):
    """A decoded image, upright, opaque and in 8 bits, but not yet resized."""

    layers: tuple[Image.Image, ...]  # One grey or colour image, or a grey one for each band.
    original: Original
    span: Spans | None = None  # Of its values, if they had over 8 bits.
    animated: bool = False

    def pixels(
        self, shape: Shape, options: Options, box: Box | None = None
    ) -> UInt8[np.ndarray, "h w c"]:
        """Sides of 0 leave it whole. Grey and colour convert to each other, but bands do not."""
        if len(self.layers) == 1 and shape.channels in (1, 3):
            image, mode = self.layers[0], "L" if shape.channels == 1 else "RGB"
            image = image if image.mode == mode else image.convert(mode)
            return _as_array(_resize(image, shape, options, box))
        if len(self.layers) != shape.channels:
            raise UnreadableError(
                f"its channel count is {self.original.channels}, where {shape.channels} is needed"
            )
        return np.dstack([_resize(layer, shape, options, box) for layer in self.layers])

    def thumbnail(self, largest: int, side: int) -> UInt8[np.ndarray, "h w c"]:
        """At side x side; or as it is, if neither of its sides is over `largest`."""
        layers = self.layers
        if max(self.original[:2]) > largest:
            size, resample = (side, side), Image.Resampling.BILINEAR
            layers = tuple(layer.resize(size, resample, reducing_gap=3) for layer in layers)
        return np.dstack(layers)


class UnreadableError(Exception):
    """The message says why."""


def decode(
    file: str | bytes | Image.Image,
    shape: Shape,
    options: Options = Options(),
    box: Box | None = None,
) -> tuple[UInt8[np.ndarray, "h w c"], Original]:
    """The pixels of a path, a file's content or an open image; or of the `box` in it."""
    picture = read(file, shape, options, box)
    return picture.pixels(shape, options, box), picture.original


def read(
    file: str | bytes | Image.Image, shape: Shape, options: Options, box: Box | None = None
) -> Picture:
    """A large JPEG is decoded at no more resolution than `shape` and `box` call for."""
    try:
        if isinstance(file, str):
            with open(file, "rb", buffering=0) as handle:
                file = handle.read()
        if not isinstance(file, bytes):
            return _from_pillow(file.copy(), 0, options.value_range)
        if samples := bands.read_samples(file, MAX_PIXELS):
            return from_samples(samples, options.value_range)
        # A JPEG decodes at 1/2, 1/4 or 1/8 scale for much less work. Stopping at twice the size
        # wanted leaves the final filter to decide how the picture looks.
        share = min(box[2] - box[0], box[3] - box[1]) if box else 1
        exact = options.framing and not box
        enough = 0 if exact else math.ceil(2 * max(shape.height, shape.width) / share)
        return _from_pillow(_open(file), enough, options.value_range)
    except UnidentifiedImageError:
        reason = _UNKNOWN if file else "the file is empty"
        raise UnreadableError(reason) from None
    except Image.DecompressionBombError:
        raise UnreadableError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except MemoryError:
        raise
    except Exception as error:  # A damaged file can make a codec raise anything.
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from None


def from_samples(samples: bands.Samples, value_range: ValueRange | None) -> Picture:
    values, span, count = samples.values, None, samples.values.shape[2]
    mode = {1: "L", 3: "RGB"}.get(count, f"{count} bands")
    if values.dtype == np.uint8:
        check_8_bit_image(value_range)
    else:
        grey = "F" if values.dtype.kind == "f" else "I;16"
        mode = {"L": grey, "RGB": f"RGB;{8 * values.itemsize}"}.get(mode, mode)
        span = span_of(values)
        values = to_8_bits(values, span, value_range)
    if samples.alpha is not None:
        values = np.rint(255 + samples.alpha * (values - np.float32(255))).astype(np.uint8)
    layers = _layers(values)
    if samples.orientation in _UPRIGHT:
        layers = tuple(layer.transpose(_UPRIGHT[samples.orientation]) for layer in layers)
    return Picture(layers, Original(layers[0].height, layers[0].width, mode), span)


def resize_array(
    pixels: Shaped[np.ndarray, "h w c"],
    shape: Shape,
    options: Options = Options(),
    box: Box | None = None,
) -> Shaped[np.ndarray, "h w c"]:
    """An image that came as an array, resized as `decode` resizes a file.

    Where `shape` is grey or colour, the last of 2 or 4 channels of 8 bits is taken for alpha.
    """
    if pixels.dtype != np.uint8:
        planes = (Image.fromarray(p.astype(np.float32)) for p in np.moveaxis(pixels, -1, 0))
        return np.dstack([_resize(plane, shape, options, box) for plane in planes])
    has_alpha = pixels.shape[2] in (2, 4) and shape.channels in (1, 3)
    layers = (_opaque(to_pillow(pixels)),) if has_alpha else _layers(pixels)
    original = Original(*pixels.shape[:2], f"{pixels.shape[2]} bands")  # type: ignore[call-arg]
    return Picture(layers, original).pixels(shape, options, box)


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


def _from_pillow(image: Image.Image, enough: int, value_range: ValueRange | None) -> Picture:
    """`enough` is the shortest side to which a JPEG may shrink as it is decoded, or 0."""
    (width, height), mode = image.size, image.mode
    bands.check_size(width, height, MAX_PIXELS)
    if enough and min(width, height) >= 2 * enough:
        image.draft(None, (enough, enough))
    animated = image.format in ("GIF", "PNG", "WEBP", "AVIF") and image.is_animated  # type: ignore[attr-defined]
    image.load()  # This turns a TIFF upright, and finds a PNG's EXIF.
    orientation = _orientation(image)
    if mode[0] in "IF":
        values = np.asarray(image)[..., None]
        alpha = values != image.info["transparency"] if "transparency" in image.info else None
        return from_samples(bands.Samples(values, alpha, orientation), value_range)
    check_8_bit_image(value_range)
    image = _opaque(image)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
        height, width = (width, height) if orientation > 4 else (height, width)
    return Picture((image,), Original(height, width, mode), None, animated)


def _orientation(image: Image.Image) -> int:
    """1, which is upright, if the metadata cannot be parsed: the pixels are sound all the same."""
    with contextlib.suppress(Exception):
        return int(image.getexif().get(_ORIENTATION, 1)) if image.info else 1
    return 1


def _opaque(image: Image.Image) -> Image.Image:
    """As mode L or RGB, with transparent pixels laid on white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _layers(pixels: UInt8[np.ndarray, "h w c"]) -> tuple[Image.Image, ...]:
    if pixels.shape[2] in (1, 3):
        return (to_pillow(pixels),)
    return tuple(map(Image.fromarray, np.moveaxis(pixels, -1, 0)))


def _as_array(image: Image.Image) -> UInt8[np.ndarray, "h w c"]:
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)


def _resize(image: Image.Image, shape: Shape, options: Options, box: Box | None) -> Image.Image:
    size, framing = (shape.width, shape.height), options.framing
    if box:
        corners = np.clip(box, 0, 1) * np.tile(image.size, 2)
        return image.resize(size, Image.Resampling.BICUBIC, tuple(corners))
    if size == (0, 0) or (size == image.size and not framing):
        return image
    if options.squashes(image.height, image.width, shape):
        return image.resize(size, Image.Resampling[(framing or ResizeConfig()).filter.upper()])
    if framing:
        return _frame(image, size, framing)
    return ImageOps.fit(image, size, Image.Resampling.BICUBIC)


def _frame(image: Image.Image, size: tuple[int, int], framing: ResizeConfig) -> Image.Image:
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
