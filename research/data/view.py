"""How a trained model takes its inputs, and bringing whatever a caller passes into that form."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from PIL import Image

from research.base.errors import UserError
from research.base.parallel import thread_map
from research.data.images import Framing, Shape, UnreadableError, conform, decode
from research.data.stores import Originals, Store


@dataclasses.dataclass(frozen=True)
class View:
    shape: tuple[int, ...]  # (height, width, channels), or (features,).
    dtype: str = "uint8"
    framing: Framing | None = None  # Without one: bicubic by the shorter side, and a centre crop.

    @classmethod
    def of(cls, store: Store, originals: Originals | None) -> Self:
        return cls(tuple(store.shape), str(store.dtype), originals.framing if originals else None)

    @classmethod
    def from_record(cls, saved: Mapping[str, Any]) -> Self:
        framing = saved["framing"] and Framing(**saved["framing"])
        return cls(tuple(saved["shape"]), saved["dtype"], framing)

    def describe(self) -> dict[str, Any]:
        framing = self.framing and self.framing._asdict()
        return {"shape": list(self.shape), "dtype": self.dtype, "framing": framing}

    def cropped(self, fraction: float | None) -> Self:
        """With a centre crop that keeps this share of the side, if one is given."""
        return dataclasses.replace(self, framing=with_crop(self.framing, fraction))

    @property
    def at_once(self) -> int:
        return min(max(2**26 // math.prod(self.shape), 1), 2**14)

    def batches(self, images: Any) -> Iterator[np.ndarray]:
        """From an array, one image, or a list of arrays, paths or Pillow images of any sizes."""
        if len(self.shape) == 1:
            yield self.check_values(_as_vectors(images, self.shape[0]))
            return
        if isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        elif hasattr(images, "shape"):
            images = _with_batch_axis(np.asarray(images), self.shape)
        if not len(images := images if isinstance(images, np.ndarray) else list(images)):
            raise UserError("There are no images to predict.")
        for start in range(0, len(images), self.at_once):
            batch = images[start : start + self.at_once]
            if getattr(batch, "shape", ())[1:] == self.shape and not self.framing:
                yield self.check_values(batch)
            else:
                yield np.stack(list(thread_map(self.one_image, batch)))

    def one_image(self, image: Any) -> np.ndarray:
        if isinstance(image, str | os.PathLike | Image.Image):
            self.check_takes_files()
            file = image if isinstance(image, Image.Image) else os.fspath(image)
            try:
                return decode(file, Shape(*self.shape), self.framing)[0]
            except UnreadableError as error:
                raise UserError(f"Cannot read {image}: {error}.") from None
        pixels = np.asarray(image)
        pixels = self.check_values(pixels[..., None] if pixels.ndim == 2 else pixels)
        channels = (1, 2, 3, 4) if self.dtype == "uint8" else self.shape[2:]
        if pixels.ndim != 3 or pixels.shape[2] not in channels:
            raise UserError(
                f"An image must be (height, width, channels) like {self.shape}, not {pixels.shape}."
            )
        return conform(pixels, Shape(*self.shape), self.framing)

    def check_takes_files(self) -> None:
        if len(self.shape) != 3 or self.dtype != "uint8":
            raise UserError(
                f"This model was trained on {self.dtype} arrays of shape {self.shape}, which an "
                "image file cannot give. Give it arrays."
            )

    def check_source(self, inputs: object) -> None:
        """That a source's examples, an array or else files, can be brought to this view."""
        if not isinstance(inputs, np.ndarray):
            self.check_takes_files()
            return
        converts = inputs.dtype == np.uint8 and self.dtype == "uint8" and len(self.shape) == 3
        if inputs.ndim != len(self.shape) + 1 or not (
            converts or inputs.shape[-1] == self.shape[-1]
        ):
            raise UserError(
                f"This model takes examples of shape {self.shape}, not {inputs.shape[1:]}."
            )
        self.check_values(inputs[:1])

    def check_values(self, array: np.ndarray) -> np.ndarray:
        """Pixels on the wrong scale would give answers that look plausible, so they are refused."""
        kind, dtype = array.dtype.kind, self.dtype
        if kind not in "buif" or (kind == "f" and not np.isfinite(array).all()):
            raise UserError("The inputs must be finite numbers.")
        if len(self.shape) == 1:
            return array
        if dtype == "uint8" and kind != "f" and array.min() >= 0 and array.max() <= 255:
            return array.astype(np.uint8, copy=False)
        if dtype == "uint8":
            raise UserError(
                f"This model takes whole numbers from 0 to 255, and these are {array.dtype}."
            )
        if np.dtype(dtype).kind == "f" and kind != "f":
            raise UserError(
                f"This model was trained on {dtype} images. Give these on the same scale."
            )
        return array.astype(dtype) if array.dtype == np.uint8 else array


def with_crop(framing: Framing | None, fraction: float | None) -> Framing | None:
    return (framing or Framing())._replace(kept=fraction) if fraction else framing


def _as_vectors(rows: Any, features: int) -> np.ndarray:
    array = np.asarray(rows)
    array = array.reshape(-1, 1) if array.ndim == 1 and features == 1 else np.atleast_2d(array)
    if array.shape[1:] != (features,) or not len(array):
        raise UserError(f"This model takes rows of {features} features, not shape {array.shape}.")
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
