"""Examples as small pictures for a page."""

import base64
import io
from collections.abc import Iterable

import numpy as np
from jaxtyping import UInt8

from research.data.images import to_pillow

_LARGEST_SIDE = 96


def thumbnails(batches: Iterable[np.ndarray]) -> UInt8[np.ndarray, "count height width channels"]:
    """Small 8-bit copies of images. Feature vectors have none."""
    small = [_thumbnail(image) for batch in batches if batch.ndim == 4 for image in batch]
    return np.stack(small) if small else np.zeros((0, 0, 0, 0), np.uint8)


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Of an image with other than 1 or 3 channels, it shows the first three, or the first."""
    pixels = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
    if pixels.dtype != np.uint8:  # The scale is unknown, so stretch it to what the image holds.
        low, high = float(pixels.min()), float(pixels.max())
        pixels = np.rint((pixels.astype(float) - low) * 255 / (high - low or 1)).astype(np.uint8)
    image = to_pillow(pixels)
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    return np.atleast_3d(np.asarray(image))


def png_uri(pixels: UInt8[np.ndarray, "height width channels"]) -> str:
    file = io.BytesIO()
    to_pillow(pixels).save(file, "PNG")
    return data_uri(file.getvalue(), "image/png")


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
