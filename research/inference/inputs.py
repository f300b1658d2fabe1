"""Whatever a caller passes as images, in the shape and type that a run was trained on."""

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from research.base.errors import UserError
from research.base.parallel import thread_map
from research.data.images import Shape, UnreadableError, conform, decode


def images_at_once(shape: tuple[int, ...]) -> int:
    return min(max(2**26 // math.prod(shape), 1), 2**14)


def as_batches(images: Any, shape: tuple[int, ...], dtype: str) -> Iterator[np.ndarray]:
    """From an array, one image, or a list of arrays, paths or Pillow images of any sizes."""
    if len(shape) == 1:
        yield check_values(_as_vectors(images, shape[0]), shape, dtype)
        return
    if isinstance(images, str | os.PathLike | Image.Image):
        images = [images]
    elif hasattr(images, "shape"):
        images = _with_batch_axis(np.asarray(images), shape)
    if not len(images := images if isinstance(images, np.ndarray) else list(images)):
        raise UserError("There are no images to predict.")
    size = images_at_once(shape)
    for start in range(0, len(images), size):
        batch = images[start : start + size]
        if getattr(batch, "shape", ())[1:] == shape:
            yield check_values(batch, shape, dtype)
        else:
            yield np.stack(list(thread_map(lambda image: one_image(image, shape, dtype), batch)))


def one_image(image: Any, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    if isinstance(image, str | os.PathLike | Image.Image):
        check_takes_files(shape, dtype)
        try:
            return decode(
                image if isinstance(image, Image.Image) else os.fspath(image), Shape(*shape)
            )[0]
        except UnreadableError as error:
            raise UserError(f"Cannot read {image}: {error}.") from None
    pixels = np.asarray(image)
    pixels = check_values(pixels[..., None] if pixels.ndim == 2 else pixels, shape, dtype)
    if pixels.ndim != 3 or pixels.shape[2] not in ((1, 2, 3, 4) if dtype == "uint8" else shape[2:]):
        raise UserError(
            f"An image must be (height, width, channels) like {shape}, not {pixels.shape}."
        )
    return conform(pixels, Shape(*shape))


def check_takes_files(shape: tuple[int, ...], dtype: str) -> None:
    if len(shape) != 3 or dtype != "uint8":
        raise UserError(
            f"This run was trained on {dtype} arrays of shape {shape}, which an image file cannot "
            "give. Pass arrays to research.load(RUN).predict."
        )


def check_values(array: np.ndarray, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Pixels on the wrong scale would give answers that look plausible, so they are refused."""
    kind = array.dtype.kind
    if kind not in "buif" or (kind == "f" and not np.isfinite(array).all()):
        raise UserError("The inputs must be finite numbers.")
    if len(shape) == 1:
        return array
    if dtype == "uint8" and kind != "f" and array.min() >= 0 and array.max() <= 255:
        return array.astype(np.uint8, copy=False)
    if dtype == "uint8":
        raise UserError(f"This run takes whole numbers from 0 to 255, and these are {array.dtype}.")
    if np.dtype(dtype).kind == "f" and kind != "f":
        raise UserError(f"This run was trained on {dtype} images. Give these on the same scale.")
    return array.astype(dtype) if array.dtype == np.uint8 else array


def _as_vectors(rows: Any, features: int) -> np.ndarray:
    array = np.asarray(rows)
    array = array.reshape(-1, 1) if array.ndim == 1 and features == 1 else np.atleast_2d(array)
    if array.shape[1:] != (features,) or not len(array):
        raise UserError(f"This run takes rows of {features} features, not shape {array.shape}.")
    return array


def _with_batch_axis(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.ndim == 4 or (array.ndim == 1 and array.dtype.kind in "OU"):
        return array
    if array.ndim == 3:
        is_one = array.shape[2] <= 4 and array.shape[1:] != shape[:2]
        return array[None] if is_one else array[..., None]
    if array.shape == shape[:2]:
        return array[None, ..., None]
    raise UserError(f"Images must be (count, height, width, channels), not {array.shape}.")
